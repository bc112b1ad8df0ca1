//! What the suite needs to know about an op. Everything else is generic over [`Op`].

mod axis;
mod class;
pub(crate) mod draw;
pub(crate) mod floats;
mod learner;
pub(crate) mod limits;
pub(crate) mod mismatch;
pub(crate) mod scope;
pub(crate) mod signature;
pub(crate) mod sizes;
pub(crate) mod tile;
mod trial;
pub(crate) mod values;
pub(crate) mod variant;
pub(crate) mod verdict;

use bitexact_api::{Attrs, BackendError, Case, Container, FormatError, Offer, Tensor, Tensors};
use bitexact_oracle::Refusal;
use bitexact_oracle::float::Format;

pub(crate) use self::axis::{Axis, without};
pub use self::class::Level;
pub(crate) use self::class::{Class, Effort, Made};
pub(crate) use self::draw::Draw;
pub(crate) use self::floats::Without;
pub(crate) use self::learner::{
    APPROXIMATE, DESCRIBED, INFERRED, Learner, OF_DIALECT, Probes, as_sent, is_private,
    without_attrs,
};
pub(crate) use self::limits::Limits;
use self::mismatch::Difference;
pub(crate) use self::scope::Scope;
use self::signature::Attr;
pub(crate) use self::signature::{Form, OfferedValues, Signature};
pub(crate) use self::tile::{Steps, Tiling};
pub(crate) use self::trial::{Contract, Law, OwnContract, Trial};
pub(crate) use self::variant::Variant;
use self::verdict::{Failed, Verdict};

/// The attribute in which a kernel declares its own arithmetic. It changes no right answer.
pub(crate) const PRECISION: &str = "precision";

/// Outputs, or the reason why there are none.
pub(crate) type Answer = Result<Tensors, BackendError>;

/// The code under test, as the contracts see it.
pub(crate) type Kernel<'a> = dyn FnMut(&Case) -> Answer + 'a;

/// The oracle's refusal as a backend would give it.
pub(crate) fn refused(refusal: Refusal) -> BackendError {
    BackendError::Rejects(refusal.to_string())
}

pub(crate) fn input_bytes(case: &Case) -> usize {
    case.inputs.iter().map(|(_, tensor)| tensor.bytes().len()).sum()
}

/// The case with each of these attributes set.
pub(crate) fn with_attrs(case: &Case, attrs: &Attrs) -> Case {
    attrs.iter().fold(case.clone(), |case, (name, value)| case.with_attr(name, value.clone()))
}

/// A 2-D piece of a float tensor from a real checkpoint.
pub(crate) struct Weights {
    /// The piece in its stored dtype: F32, F16 or BF16.
    pub(crate) stored: Tensor,
    /// The same values as f32.
    pub(crate) values: Vec<f32>,
}

impl Weights {
    pub(crate) fn shape(&self) -> &[usize] {
        self.stored.shape()
    }

    pub(crate) fn as_f32(&self) -> Tensor {
        Tensor::new(self.shape(), self.values.clone())
    }

    /// As many whole rows of `width` values as there are.
    pub(crate) fn rows_of(&self, width: usize) -> Option<Tensor> {
        let rows = Some(self.values.len() / width).filter(|&rows| rows > 0)?;
        Some(Tensor::new(&[rows, width], self.values[..rows * width].to_vec()))
    }
}

/// A benchmark case. It is made on demand, because it may be large.
pub(crate) struct Workload {
    pub(crate) name: String,
    pub(crate) make: Box<dyn Fn(&mut Draw) -> Trial + Send + Sync>,
    /// Its attributes, if it is only for the backends that offer them.
    pub(crate) setting: Option<Attrs>,
}

impl Workload {
    pub(crate) fn new<T: Into<Trial>>(
        name: &str,
        make: impl Fn(&mut Draw) -> T + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.to_owned(), make: Box::new(move |draw| make(draw).into()), setting: None }
    }

    /// The usual three shapes of an elementwise op: in cache, one large matrix, and out of cache.
    pub(crate) fn matrices(
        make: impl Fn(&mut Draw, &[usize]) -> Case + Clone + Send + Sync + 'static,
    ) -> Vec<Self> {
        let shapes = [("256x256", 256), ("2048x2048", 2048), ("4096x4096", 4096)];
        let workload = |(name, side)| {
            let make = make.clone();
            Self::new(name, move |draw| make(draw, &[side, side]))
        };
        shapes.into_iter().map(workload).collect()
    }

    /// An [`Op::device_workload`] whose `input` is 0.8 GB of F32 weights. Its name ends in `1GB`.
    pub(crate) fn gigabyte(label: &str, like: Case, input: &'static str, width: usize) -> Self {
        const VALUES: usize = 12_288 * 16_384;
        Self::new(&format!("{label}-1GB"), move |draw| {
            like.clone().with_input(input, draw.tensor(&[VALUES / width, width], Draw::weight))
        })
    }
}

/// One transform: its meaning, its test cases, its contract and its known faults.
pub(crate) trait Op: Sync {
    fn name(&self) -> &'static str;

    fn signature(&self) -> Signature;

    /// The oracle's outputs, or `Rejects` for any case that is invalid. It must never panic.
    fn oracle(&self, case: &Case) -> Answer;

    /// The small generated classes, with the attribute values of `scope` and the plainest first.
    /// They make their values in F32, on the grid of [`Draw::dtype`]. The suite narrows them, fits
    /// them to the scope's limits, and adds the classes that all ops share.
    fn classes(&self, scope: &Scope) -> Vec<Class>;

    /// Executable faults, and legal variants that must not be mistaken for faults.
    fn variants(&self) -> Vec<Variant>;

    /// What the kernels of the fault catalogue offer. Faults that need another dtype need it here.
    fn catalogue_offers(&self) -> Vec<Offer> {
        let signature = self.signature();
        let has_new = |attr: &&Attr| attr.choices().iter().any(|value| attr.needs_offer(value));
        let plain = Offer::new(self.name());
        let with_new = (signature.attrs.iter().filter(has_new))
            .fold(plain.clone(), |offer, attr| offer.with_attr(attr.name, attr.choices()));
        vec![plain, with_new]
    }

    /// Whether one of the faults that all ops share would show in this op's outputs.
    fn can_have(&self, _fault: &str) -> bool {
        true
    }

    /// A kernel with both faults, where running each alone and overlaying the outputs would not
    /// give the same.
    fn combined(&self, _first: &Variant, _second: &Variant) -> Option<Variant> {
        None
    }

    /// For each failure, the mistakes that the op's own search finds. It is asked when no fault or
    /// pair of faults explains everything.
    fn diagnose(
        &self,
        _failures: &[&Failed],
        _probes: &Probes<'_>,
        _kernel: &mut Kernel<'_>,
    ) -> Vec<Vec<Variant>> {
        Vec::new()
    }

    /// What judges a run's trials, if a verdict depends on the kernel's other answers.
    fn learner(&self, _settings: &[Attrs]) -> Option<Box<dyn Learner>> {
        None
    }

    /// The benchmark cases.
    fn workloads(&self) -> Vec<Workload> {
        Vec::new()
    }

    /// A benchmark case that moves about 1 GB, which is far more than a GPU's cache holds. It is only
    /// for backends on a device.
    fn device_workload(&self) -> Option<Workload> {
        None
    }

    /// Benchmark cases for the one setting of `scope`, for a backend that takes none of the others.
    fn workloads_for(&self, _scope: &Scope) -> Vec<Workload> {
        Vec::new()
    }

    /// The arithmetic operations in a case, if its speed is given in those too.
    fn operations(&self, _case: &Case) -> Option<u64> {
        None
    }

    /// A case made from real weights for the one setting of `scope`, if that makes sense. The suite
    /// sets that setting's attributes afterwards, and the oracle may refuse the case.
    fn on_weights(&self, _scope: &Scope, _weights: &Weights, _draw: &mut Draw) -> Option<Trial> {
        None
    }

    /// The most weights that can have gone into a case from [`Op::on_weights`].
    fn weights_in(&self, case: &Case) -> usize {
        self.shape(case).map_or(0, |shape| shape.iter().product())
    }

    /// The combinations of attributes for an offer, whose names and listed values have been
    /// checked against the signature. An error starts with the field, as in `attrs.format: …`.
    fn settings(&self, offered: &OfferedValues) -> Result<Vec<Attrs>, String> {
        Ok(self.signature().combinations(offered))
    }

    /// How the inputs are cut up for tiling. It must never panic.
    fn steps(&self, _case: &Case) -> Steps {
        Steps::new(1, &[(self.signature().main_input(), 1)])
    }

    /// The shape that an offer's limits are about, counted in values.
    fn shape(&self, case: &Case) -> Option<Vec<usize>> {
        self.steps(case).shape(case)
    }

    /// The extent of such a shape along each axis of the signature.
    fn extents(&self, shape: &[usize]) -> Vec<(&'static str, usize)> {
        limits::matrix_extents(shape)
    }

    /// The shape nearest to `wanted` that the limits allow, for the attributes of `case`.
    fn fit(
        &self,
        case: &Case,
        wanted: &[usize],
        limits: &Limits,
        draw: &mut Draw,
    ) -> Option<Vec<usize>> {
        limits.fit(self.signature().form, wanted, self.steps(case).values, draw)
    }

    /// A case in another shape, made of the values of its sources.
    fn tiled(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        self.steps(tiling.sources.first()?).tile(tiling, draw)
    }

    /// The shapes of the `large` class that a level adds, smallest first.
    fn large_shapes(&self, level: Level) -> Vec<Vec<usize>> {
        sizes::large(self.signature().form, level)
    }

    /// A case of the `large` class. Its sources come from each of the aimed classes.
    fn enlarged(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        self.tiled(tiling, draw)
    }

    /// The float format whose codes an input or output of integers holds, one to an element.
    fn code_format(&self, _case: &Case, _tensor: &str) -> Option<Format> {
        None
    }

    /// Keeps out what zeroing single elements cannot, such as a block whose scale is subnormal.
    fn scrubbed(&self, case: Case, _without: Without) -> Case {
        case
    }

    /// The bytes that a kernel has to read and write, for benchmarks.
    fn traffic(&self, case: &Case, outputs: &Tensors) -> usize {
        case.inputs.iter().chain(outputs.iter()).map(|(_, tensor)| tensor.bytes().len()).sum()
    }

    /// Whether an element may differ from the oracle's in this way.
    fn tolerates(&self, _case: &Case, _difference: &Difference<'_>) -> bool {
        false
    }

    /// A fact about a passing answer that is worth reporting, such as its rule for NaN payloads.
    fn note(&self, _case: &Case, _outputs: &Tensors) -> Option<&'static str> {
        None
    }

    /// What a failure shows before it is shrunk, in the op's own terms, such as a misread field.
    fn remarks(&self, _failed: &Failed) -> Vec<String> {
        Vec::new()
    }

    /// Where the mistake behind a shrunk failure lies, from further calls of the kernel.
    fn locate(&self, _failed: &Failed, _kernel: &mut Kernel<'_>) -> Vec<String> {
        Vec::new()
    }

    /// What probes show of a kernel in the one setting of `scope`. It is no verdict.
    fn measure(&self, _scope: &Scope, _kernel: &mut Kernel<'_>) -> Option<String> {
        None
    }

    /// The ways to make a case smaller. Candidates that the oracle refuses are dropped.
    fn axes(&self, case: &Case) -> Vec<Axis> {
        Axis::every_dimension(case)
    }

    /// Simpler cases that no axis leads to, such as one with a smaller attribute.
    fn simpler(&self, _case: &Case) -> Vec<Case> {
        Vec::new()
    }

    /// The bits that shrinking fills an input with where its values do not matter.
    fn filler(&self, _input: &str) -> u64 {
        0
    }

    /// Runs a trial that is meant to be valid, and says whether the kernel kept the contract. With
    /// none, its outputs are compared with the oracle's.
    fn judge(&self, _trial: &Trial, _kernel: &mut Kernel<'_>) -> Option<Verdict> {
        None
    }

    /// The op's own contract that a case file names in its metadata `contract`.
    fn read_contract(&self, file: &Container, _case: &Case) -> Result<Contract, String> {
        let expected = "none, since this op has no choice of contract";
        Err(FormatError::metadata("contract", expected, file.text("contract")).to_string())
    }

    /// Whether a valid trial still meets its contract's conditions, after the suite has changed it.
    fn keeps_contract(&self, _trial: &Trial) -> bool {
        true
    }

    /// The contract under which one call's outputs can be judged alone, if there is one.
    fn contract_of_call(&self, _case: &Case) -> Option<Contract> {
        Some(Contract::Oracle)
    }

    /// Whether a kernel with the same mistake as the one that gave `model` could have given `got`.
    /// With none, they are compared as any outputs are.
    fn alike(&self, _case: &Case, _model: &Tensors, _got: &Tensors) -> Option<bool> {
        None
    }
}
