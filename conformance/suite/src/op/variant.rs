//! Executable variants of an op: faults that kernels ship, and legal differences that are not faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bitexact_api::{BackendError, Case, Tensor, View};

use super::floats::widened;
use super::{Answer, Op, Trial};

type Run = dyn Fn(&dyn Op, &Case) -> Answer + Send + Sync;
type Concerns = dyn Fn(&Case) -> bool + Send + Sync;

/// Another way to compute an op.
#[derive(Clone)]
pub(crate) struct Variant {
    /// Unique within the op, in kebab case.
    pub(crate) id: String,
    /// What a kernel with this variant does, starting with a verb, such as "truncates".
    pub(crate) summary: String,
    /// The usual fix, as a sentence. A legal variant has none.
    pub(crate) fix: Option<&'static str>,
    /// A public report of the same kind of fault.
    pub(crate) link: Option<String>,
    /// Whether the fault is in the checking of inputs. Other variants see only valid ones.
    pub(crate) validates: bool,
    /// Whether outputs can identify it. A race or a refusal can only be described.
    pub(crate) recognisable: bool,
    /// Whether it is one of the op's dialects, followed where another is asked for.
    pub(crate) is_dialect: bool,
    /// The plainer fault that this is a version of. It is named when the two cannot be told apart.
    pub(crate) version_of: Option<&'static str>,
    /// Says of a shape whether it can differ from the oracle there. With none, it always can.
    needs: Option<fn(&[usize]) -> bool>,
    /// The same for a case's attributes.
    concerns: Option<Arc<Concerns>>,
    /// The faults that it is made of, if it is several at once.
    pub(crate) parts: Vec<Self>,
    run: Arc<Run>,
}

impl Variant {
    pub(crate) fn fault(
        id: &str,
        summary: &str,
        fix: &'static str,
        run: impl Fn(&Case) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::around_oracle(id, summary, fix, move |_, case| run(case))
    }

    /// A fault that is a change to the oracle's inputs or outputs.
    pub(crate) fn around_oracle(
        id: &str,
        summary: &str,
        fix: &'static str,
        run: impl Fn(&dyn Op, &Case) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let (id, summary, run) = (id.to_owned(), summary.to_owned(), Arc::new(run));
        Self {
            id,
            summary,
            fix: Some(fix),
            link: None,
            validates: false,
            recognisable: true,
            is_dialect: false,
            version_of: None,
            needs: None,
            concerns: None,
            parts: Vec::new(),
            run,
        }
    }

    pub(crate) fn legal(
        id: &str,
        summary: &str,
        run: impl Fn(&Case) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self { fix: None, ..Self::fault(id, summary, "", run) }
    }

    /// Links a public report, given as a path on GitHub. An empty path means that there is none.
    pub(crate) fn like(self, report: &str) -> Self {
        Self { link: (!report.is_empty()).then(|| format!("https://github.com/{report}")), ..self }
    }

    pub(crate) fn validating(self) -> Self {
        Self { validates: true, ..self }
    }

    pub(crate) fn version_of(self, id: &'static str) -> Self {
        Self { version_of: Some(id), ..self }
    }

    /// Its own id, or that of the plainer fault that it is a version of.
    pub(crate) fn family(&self) -> &str {
        self.version_of.unwrap_or(&self.id)
    }

    pub(crate) fn unrecognisable(self) -> Self {
        Self { recognisable: false, ..self }
    }

    /// Makes it the oracle, except on the shapes that `needs` picks.
    pub(crate) fn only_when(self, needs: fn(&[usize]) -> bool) -> Self {
        Self { needs: Some(needs), ..self }
    }

    /// Makes it the oracle, except on the cases that `concerns` picks by their attributes.
    pub(crate) fn only_for(self, concerns: impl Fn(&Case) -> bool + Send + Sync + 'static) -> Self {
        Self { concerns: Some(Arc::new(concerns)), ..self }
    }

    pub(crate) fn depends_on_shape(&self) -> bool {
        self.needs.is_some()
    }

    /// Whether it can differ from the oracle on a shape.
    pub(crate) fn acts_on(&self, shape: &[usize]) -> bool {
        self.needs.is_none_or(|needs| needs(shape))
    }

    /// Whether it is known to give the oracle's answer, without being run.
    pub(crate) fn is_idle(&self, op: &dyn Op, case: &Case) -> bool {
        self.concerns.as_ref().is_some_and(|concerns| !concerns(case))
            || self.depends_on_shape() && !op.shape(case).is_some_and(|shape| self.acts_on(&shape))
    }

    pub(crate) fn is_fault(&self) -> bool {
        self.fix.is_some()
    }

    pub(crate) fn run(&self, op: &dyn Op, case: &Case) -> Answer {
        if self.is_idle(op, case) { op.oracle(case) } else { (self.run)(op, &widened(op, case)) }
    }

    /// Its answer to one of a trial's calls. The oracle's is shared where it is the same.
    pub(crate) fn answer(&self, op: &dyn Op, trial: &Trial, case: &Case) -> Answer {
        let is_oracle = self.is_idle(op, case) || trial.is_refusal() && !self.validates;
        match is_oracle {
            true if *case == trial.case => trial.expected(op).clone(),
            true => op.oracle(case),
            false => self.run(op, case),
        }
    }
}

/// A copy of a tensor after `edit` has seen its bytes and the width of an element.
pub(crate) fn edited(tensor: &Tensor, edit: impl FnOnce(&mut [u8], usize)) -> Tensor {
    let mut bytes = tensor.bytes().to_vec();
    edit(&mut bytes, tensor.dtype().bits().div_ceil(8));
    Tensor::from_bytes(tensor.dtype(), tensor.shape(), &bytes).expect("the length has not changed")
}

/// The oracle's answer with one output edited.
pub(crate) fn with_output(
    op: &dyn Op,
    case: &Case,
    output: &str,
    edit: impl FnOnce(&mut [u8], usize),
) -> Answer {
    let outputs = op.oracle(case)?;
    let changed = edited(&outputs[output], edit);
    Ok(outputs.with(output, changed))
}

/// Leaves the elements after the last whole vector of `lanes` as zero.
pub(crate) fn tail_unwritten(output: &'static str, lanes: usize) -> Variant {
    Variant::around_oracle(
        &format!("tail-of-{lanes}-unwritten"),
        &format!("leaves zeros after the last whole block of {lanes} elements"),
        "Round the block count up and mask the last block, or add a scalar tail loop.",
        move |op, case| {
            with_output(op, case, output, |bytes, width| {
                let whole = bytes.len() - bytes.len() % (lanes * width);
                bytes[whole..].fill(0);
            })
        },
    )
}

/// Leaves the last element of every block as zero.
pub(crate) fn block_edge(output: &'static str, block: usize) -> Variant {
    Variant::around_oracle(
        &format!("edge-of-{block}-unwritten"),
        &format!("leaves a zero at the end of every block of {block} elements"),
        "Check the loop bound within a block: it stops one short.",
        move |op, case| {
            with_output(op, case, output, |bytes, width| {
                for block in bytes.chunks_exact_mut(block * width) {
                    block.rchunks_mut(width).take(1).for_each(|last| last.fill(0));
                }
            })
        },
    )
}

/// Writes +0 for each block of 32 f32 outputs that are all zeros.
pub(crate) fn zero_blocks_skipped(output: &'static str) -> Variant {
    Variant::around_oracle(
        "zero-blocks-skipped",
        "writes +0 for a block of 32 zeros, whatever their signs",
        "Test a block for zero by its bits, or do not skip it.",
        move |op, case| {
            with_output(op, case, output, |bytes, _| {
                for block in bytes.as_chunks_mut().0.chunks_exact_mut(32) {
                    if block.iter().all(|&value| f32::from_le_bytes(value) == 0.0) {
                        block.fill([0; 4]);
                    }
                }
            })
        },
    )
}

/// Reads from an offset that wraps at 2^16, standing in for one that wraps at 2^31 or 2^32.
pub(crate) fn narrow_offset(input: &'static str) -> Variant {
    Variant::around_oracle(
        "16-bit-offset",
        "reads from an offset that wraps at 2^16 elements (the small analogue of a 32-bit offset)",
        "Compute offsets in 64 bits, before multiplying.",
        move |op, case| {
            let wrapped = edited(&case.inputs[input], |bytes, width| {
                for offset in width << 16..bytes.len() {
                    bytes[offset] = bytes[offset % (width << 16)];
                }
            });
            op.oracle(&case.clone().with_input(input, wrapped))
        },
    )
    .like("pytorch/pytorch/issues/188756")
}

/// Reads a strided view, whose elements lie between zeros, as if it were contiguous.
pub(crate) fn strides_ignored(input: &'static str) -> Variant {
    Variant::around_oracle(
        "strides-ignored",
        "reads a strided input as if it were contiguous",
        "Pass the strides to the kernel, or make the input contiguous first.",
        move |op, case| {
            if case.view != Some(View::Strided) {
                return op.oracle(case);
            }
            let source = case.inputs[input].bytes();
            let misread = edited(&case.inputs[input], |bytes, width| {
                bytes.fill(0);
                for (pair, element) in bytes.chunks_mut(2 * width).zip(source.chunks(width)) {
                    pair[..width].copy_from_slice(element);
                }
            });
            op.oracle(&case.clone().with_input(input, misread))
        },
    )
    .like("bitsandbytes-foundation/bitsandbytes/issues/1342")
}

/// Loses one write on every fifth call.
pub(crate) fn race(output: &'static str) -> Variant {
    let calls = AtomicUsize::new(0);
    let variant = Variant::around_oracle(
        "race",
        "loses a write on one launch in five",
        "Put a barrier between the write to shared memory and the reads of it.",
        move |op, case| {
            let loses = calls.fetch_add(1, Ordering::Relaxed) % 5 == 4;
            with_output(op, case, output, |bytes, width| {
                let middle = bytes.len() / width / 2;
                bytes
                    .chunks_mut(width)
                    .skip(middle)
                    .take(loses.into())
                    .for_each(|lost| lost.fill(0));
            })
        },
    );
    variant.like("flashinfer-ai/flashinfer/pull/3439").unrecognisable()
}

/// Answers a case that should be refused, once `repair` has made it valid.
pub(crate) fn accepts(
    id: &str,
    summary: &str,
    repair: fn(&Case) -> Result<Case, BackendError>,
) -> Variant {
    let fix = "Check the input before using it, or do not claim to validate.";
    Variant::around_oracle(id, summary, fix, move |op, case| {
        op.oracle(case).or_else(|_| op.oracle(&repair(case)?))
    })
    .validating()
}
