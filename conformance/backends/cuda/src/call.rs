//! One op's stay on the device: its buffers, its launches, and the checks afterwards.

use std::time::Duration;

use bitexact_api::{BackendError, Case, Dtype, Element, Tensor, Tensors};

use crate::device::{Buffer, Device, Launch, THREADS};

/// The elements that a thread of an elementwise kernel handles: `VECTOR` in `common.cuh`.
pub(crate) const VECTOR: usize = 4;
/// The same for a kernel that narrows floats to bytes: `WIDE`.
pub(crate) const WIDE: usize = 16;

/// The bytes on each side of an output. This many keep the allocation's alignment.
const GUARD: usize = 256;
/// What outputs and their guards start as, so that a missed element is not a lucky zero.
const POISON: u8 = 0xA5;

/// Kernels report the least `rule << RULE_SHIFT | index`. See `require` in `common.cuh`.
const RULE_SHIFT: u32 = 56;
const NO_REFUSAL: u64 = u64::MAX;

/// A kernel argument: a device address or a count.
pub(crate) type Word = u64;

/// Something that a kernel requires of its input.
#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// Each element of the named input must be as described.
    Each(&'static str, &'static str),
    /// A requirement, and the unit in which the kernel counts where it is broken.
    Per(&'static str, &'static str),
}

impl Rule {
    fn broken_at(self, index: usize, case: &Case) -> String {
        match self {
            Self::Each(name, expected) => {
                let input = case.inputs.get(name).filter(|input| index < input.len());
                let found = input.map_or("nothing".to_owned(), |input| {
                    format!("the bits 0x{:01$X}", input.bits(index), input.dtype().bits() / 4)
                });
                format!("input {name}: expected {expected} at index {index}, found {found}")
            }
            Self::Per(requirement, unit) => format!("{requirement}, but {unit} {index} is not"),
        }
    }
}

struct Output {
    name: &'static str,
    dtype: Dtype,
    shape: Vec<usize>,
    guarded: Buffer,
}

pub(crate) struct Call<'a> {
    device: &'a mut Device,
    /// Inputs and scratch space, which must outlive the kernels.
    held: Vec<Buffer>,
    outputs: Vec<Output>,
    refusal: Option<(Buffer, &'static [Rule])>,
    /// They start together once every buffer is ready, so no transfer falls between two of them.
    launches: Vec<Launch>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(device: &'a mut Device) -> Self {
        Self { device, held: Vec::new(), outputs: Vec::new(), refusal: None, launches: Vec::new() }
    }

    pub(crate) fn input<T: Element>(&mut self, values: &[T]) -> Result<Word, BackendError> {
        let buffer = self.device.upload(bytemuck::cast_slice(values))?;
        Ok(self.hold(buffer))
    }

    pub(crate) fn scratch(&mut self, length: usize) -> Result<Word, BackendError> {
        let buffer = self.device.allocate(length)?;
        Ok(self.hold(buffer))
    }

    /// Scratch space for an atomic minimum.
    pub(crate) fn all_ones(&mut self, length: usize) -> Result<Word, BackendError> {
        let buffer = self.device.filled(length, u8::MAX)?;
        Ok(self.hold(buffer))
    }

    /// A poisoned output between guard bytes.
    pub(crate) fn output(
        &mut self,
        name: &'static str,
        dtype: Dtype,
        shape: &[usize],
    ) -> Result<Word, BackendError> {
        let too_large = || BackendError::Error(format!("output {name} {shape:?} is too large"));
        let length = dtype.byte_len(shape).ok_or_else(too_large)?;
        let guarded = self.device.filled(GUARD + length + GUARD, POISON)?;
        let address = self.device.address(&guarded) + GUARD as Word;
        self.outputs.push(Output { name, dtype, shape: shape.to_vec(), guarded });
        Ok(address)
    }

    /// The word in which the kernel reports a broken rule, by its position in `rules`.
    pub(crate) fn refusal(&mut self, rules: &'static [Rule]) -> Result<Word, BackendError> {
        let buffer = self.device.upload(&NO_REFUSAL.to_le_bytes())?;
        let address = self.device.address(&buffer);
        self.refusal = Some((buffer, rules));
        Ok(address)
    }

    /// Queues at least `threads` threads. Drivers refuse an empty grid, so none queues nothing.
    pub(crate) fn launch(
        &mut self,
        kernel: &'static str,
        threads: usize,
        arguments: &[Word],
    ) -> Result<(), BackendError> {
        if threads > 0 {
            self.launches.push(self.device.prepare(
                kernel,
                threads.div_ceil(THREADS),
                arguments,
            )?);
        }
        Ok(())
    }

    /// Runs the kernels, and gives the outputs.
    pub(crate) fn run(self, case: &Case) -> Result<Tensors, BackendError> {
        self.start()?;
        self.device.wait()?;
        self.finish(case)
    }

    /// The same from a cold cache, with the time on the device.
    pub(crate) fn run_timed(self, case: &Case) -> Result<(Tensors, Duration), BackendError> {
        let time = self.device.time_cold(|| self.start())?;
        Ok((self.finish(case)?, time))
    }

    fn start(&self) -> Result<(), BackendError> {
        self.launches.iter().try_for_each(|launch| self.device.start(launch))
    }

    fn finish(self, case: &Case) -> Result<Tensors, BackendError> {
        // An overrun is a failure even when the input is refused, so the guards come first.
        let outputs = self.outputs.iter().map(|output| Ok((output.name, self.collect(output)?)));
        let outputs = outputs.collect::<Result<Tensors, BackendError>>()?;
        let refusal = self.broken_rule(case)?;
        drop((self.held, self.outputs, self.refusal, self.launches));
        self.device.check_releases()?;
        refusal.map_or(Ok(outputs), |reason| Err(BackendError::Rejects(reason)))
    }

    fn hold(&mut self, buffer: Buffer) -> Word {
        let address = self.device.address(&buffer);
        self.held.push(buffer);
        address
    }

    fn collect(&self, output: &Output) -> Result<Tensor, BackendError> {
        let Output { name, dtype, shape, guarded } = output;
        let bytes = self.device.download(guarded)?;
        let (before, rest) = bytes.split_at(GUARD);
        let (contents, after) = rest.split_at(rest.len() - GUARD);
        for (guard, side) in [(before, "before its start"), (after, "past its end")] {
            let changed = guard.iter().filter(|&&byte| byte != POISON).count();
            if changed > 0 {
                let reason = format!("output {name}: the kernel changed {changed} bytes {side}");
                return Err(BackendError::Error(reason));
            }
        }
        Ok(Tensor::from_bytes(*dtype, shape, contents).expect("the buffer was sized by its shape"))
    }

    fn broken_rule(&self, case: &Case) -> Result<Option<String>, BackendError> {
        let Some((buffer, rules)) = &self.refusal else { return Ok(None) };
        let word: u64 = bytemuck::pod_read_unaligned(&self.device.download(buffer)?);
        match rules.get((word >> RULE_SHIFT) as usize) {
            Some(rule) => Ok(Some(rule.broken_at((word % (1 << RULE_SHIFT)) as usize, case))),
            None if word == NO_REFUSAL => Ok(None),
            None => Err(BackendError::Error(format!("the refusal word is corrupt: {word:#x}"))),
        }
    }
}
