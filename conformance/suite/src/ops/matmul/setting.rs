//! What a matmul's attributes mean, and the way between a case and its matrices.

use bitexact_api::matmul::{self as api, GgufMatmul, plain_dtype};
use bitexact_api::{Attrs, BackendError, Case, Dtype, Tensor, Tensors};
use bitexact_oracle::gguf::Type;
use bitexact_oracle::matmul::{Freedom, Product};
use bitexact_oracle::quant::{Precision, ScaleType};

use super::declaration::Declaration;
use super::matrix::{Matrix, Storage, widened};
use super::{Extents, Matmul};
use crate::op::limits::Bound;
use crate::op::{Limits, Op, refused, with_attrs};
use crate::ops::quant::{Scheme, names, precision};
use crate::ops::staged::Change;

/// One combination of attributes, with the dtype of `x`.
#[derive(Clone, Debug)]
pub(super) struct Setting {
    /// A case with the attributes, and no inputs.
    like: Case,
    pub(super) x: Storage,
    pub(super) w: Storage,
    pub(super) output: Dtype,
    pub(super) has_bias: bool,
    pub(super) freedom: Freedom,
    pub(super) is_batch_invariant: bool,
}

fn described(
    attrs: &Attrs,
    attr: &str,
    unfit: fn(&bitexact_api::quant::Format) -> Option<&'static str>,
) -> Result<Storage, String> {
    let description = attrs.get(attr).cloned().unwrap_or_default();
    let format = names::format(&description).map_err(|error| error.replacen("format", attr, 1))?;
    match unfit(&format) {
        Some(expected) => Err(format!("{attr}: expected {expected}, found {description}")),
        None => Ok(Storage::Described(Box::new(Scheme::new(format)))),
    }
}

/// What a kernel that declares nothing may do.
fn usual_freedom(x: &Storage, w: &Storage, output: Dtype) -> Freedom {
    let mut freedom = Freedom::tight();
    freedom.fp8_sum_bits = 14;
    freedom.late_bias = true;
    let own_type = |storage: &Storage| match storage {
        Storage::Plain(dtype) => precision(*dtype),
        Storage::Described(scheme) => match scheme.format.scale {
            ScaleType::Float(scales) => scales,
            _ => Precision::F32,
        },
        Storage::Gguf(_) => Precision::F16,
    };
    let mut types = vec![own_type(x), own_type(w), precision(output)];
    if matches!(x, Storage::Described(_)) || matches!(w, Storage::Gguf(_)) {
        types.push(Precision::BF16);
    }
    freedom.operands = [Precision::BF16, Precision::F16].into();
    freedom.operands.retain(|narrow| types.contains(narrow));
    if let Storage::Gguf(_) = w {
        freedom.roundings = 3;
        freedom.requantized = vec![32, 256];
    }
    freedom
}

impl Setting {
    /// An error starts with the attribute's name.
    pub(super) fn new(op: Matmul, attrs: &Attrs, x_dtype: Dtype) -> Result<Self, String> {
        let like = with_attrs(&Case::new(op.name()), attrs);
        let spelt = names::spelt_out(&like);
        let attrs = &spelt.attrs;
        let w = match (op, attrs.get("format").and_then(plain_dtype)) {
            (Matmul::Gguf, _) => {
                let stored = attrs.text("type").ok().and_then(Type::from_name);
                Storage::Gguf(stored.ok_or("type: expected a GGUF type")?)
            }
            (_, Some(dtype)) => Storage::Plain(dtype),
            _ => described(attrs, "format", api::unfit_for_weights)?,
        };
        let x = match attrs.get("x_format").filter(|_| op == Matmul::Described) {
            Some(_) => described(attrs, "x_format", api::unfit_for_activations)?,
            None => Storage::Plain(x_dtype),
        };
        let own = |name| attrs.get(name).filter(|_| op == Matmul::Described);
        let output = own("dtype").and_then(|name| Dtype::from_name(name.as_str()?));
        let output = output.unwrap_or(Dtype::F32);
        let Declaration { freedom, is_batch_invariant } =
            Declaration::parse(attrs.get("precision"), usual_freedom(&x, &w, output))?;
        let has_bias = own("bias").is_some_and(|bias| *bias == true);
        Ok(Self { like: like.clone(), x, w, output, has_bias, freedom, is_batch_invariant })
    }

    pub(super) fn of(case: &Case) -> Result<Self, BackendError> {
        let x_dtype = case.inputs.get("x").map_or(Dtype::F32, Tensor::dtype);
        Self::new(Matmul::of(case), &case.attrs, x_dtype)
            .map_err(|reason| BackendError::Rejects(format!("attribute {reason}")))
    }

    /// The extents nearest to `wanted` that the formats and the limits allow.
    pub(super) fn fit(&self, mut wanted: Extents, limits: &Limits) -> Option<Extents> {
        let [x_steps, w_steps] = [&self.x, &self.w].map(Storage::steps);
        let steps = |step| Bound { least: 1, ..Bound::multiples_of(step) };
        let bounds = [
            limits.bound("m").and(steps(x_steps[0])),
            limits.bound("n").and(steps(w_steps[0])),
            limits.bound("k").and(steps(x_steps[1])).and(steps(w_steps[1])),
        ];
        loop {
            let [m, n, k] = [0, 1, 2].map(|axis| bounds[axis].nearest(wanted[axis]));
            let fitted = [m?, n?, k?];
            if limits.admit(3, &super::shapes::extents(&fitted)) {
                return Some(fitted);
            }
            // K is worth more than the other two, since it is what makes sums long.
            let weights = [wanted[0], wanted[1], wanted[2] / 16];
            let shrinkable = (0..3).filter(|&axis| wanted[axis] > 1);
            wanted[shrinkable.max_by_key(|&axis| weights[axis])?] /= 2;
        }
    }

    /// The least distance along K at which every group and block of both sides starts again.
    pub(super) fn period(&self) -> usize {
        let blocks = [self.x.group_columns(), self.w.group_columns(), self.anchored_run()];
        let all = blocks.into_iter().flatten().map(Bound::multiples_of);
        all.fold(Bound::ANY, Bound::and).step
    }

    /// If x may be quantised again, the values that need an anchor among them.
    pub(super) fn anchored_run(&self) -> Option<usize> {
        self.freedom.requantized.iter().min().map(|&least| least.min(32))
    }
}

/// A valid case in its parts.
#[derive(Clone)]
pub(super) struct Parts {
    pub(super) setting: Setting,
    pub(super) x: Matrix,
    pub(super) w: Matrix,
    /// It is left out of a case whose setting has none, and is zeros where one is missing.
    pub(super) bias: Option<Vec<f32>>,
}

/// Whether an input's name, without any prefix, is that of a stored tensor.
pub(super) fn is_stored(name: &str) -> bool {
    ["codes", "scales", "zeros", "outer", "g_idx", "blocks"].contains(&name)
}

/// M, N and K, once dtypes and shapes have been checked.
pub(super) fn extents_of(case: &Case) -> Result<Extents, BackendError> {
    match Matmul::of(case) {
        Matmul::Described => Ok(api::Matmul::of(&names::spelt_out(case))?.extents),
        Matmul::Gguf => Ok(GgufMatmul::of(case)?.extents),
    }
}

impl Parts {
    pub(super) fn of(case: &Case) -> Result<Self, BackendError> {
        let [m, n, k] = extents_of(case)?;
        let setting = Setting::of(case)?;
        let matrix = |storage: &Storage, rows, plain_name: &str, prefix: &str| {
            let own = case.inputs.iter().filter_map(|(name, tensor)| match storage {
                Storage::Described(_) => {
                    let own = name.strip_prefix(prefix);
                    Some((own.filter(|own| is_stored(own))?, tensor.clone()))
                }
                _ => (name == plain_name).then(|| ("codes", tensor.clone())),
            });
            Matrix { storage: storage.clone(), shape: [rows, k], tensors: own.collect() }
        };
        let w_name = if Matmul::of(case) == Matmul::Gguf { "blocks" } else { "codes" };
        Ok(Self {
            x: matrix(&setting.x, m, "x", "x_"),
            w: matrix(&setting.w, n, w_name, ""),
            bias: case.inputs.get("bias").filter(|_| setting.has_bias).map(widened),
            setting,
        })
    }

    pub(super) fn extents(&self) -> Extents {
        [self.x.shape[0], self.w.shape[0], self.w.shape[1]]
    }

    pub(super) fn case(&self) -> Case {
        let Self { setting, x, w, bias } = self;
        let mut case = setting.like.clone();
        case.inputs = Tensors::new();
        for (name, tensor) in x.tensors.iter() {
            let is_plain = matches!(x.storage, Storage::Plain(_));
            let name = if is_plain { "x".to_owned() } else { format!("x_{name}") };
            case.inputs.insert(name, tensor.clone());
        }
        if let Storage::Gguf(_) = w.storage {
            return case.with_input("blocks", w.tensors["codes"].clone());
        }
        w.tensors.iter().for_each(|(name, tensor)| case.inputs.insert(name, tensor.clone()));
        if setting.has_bias {
            let bias = bias.clone().unwrap_or_else(|| vec![0.0; w.shape[0]]);
            case.inputs.insert("bias", super::matrix::floats(setting.output, &[bias.len()], &bias));
        }
        case.with_attr("shape", w.shape)
    }

    /// The oracle's form of it. `changes` are mistakes in reading the layout of the weights.
    pub(super) fn product(&self, changes: &[&Change]) -> Result<Product, BackendError> {
        let product = Product {
            x: self.x.operand(&[])?,
            w: self.w.operand(changes)?,
            bias: self.bias.clone(),
            output: precision(self.setting.output),
            freedom: self.setting.freedom.clone(),
        };
        product.check().map_err(refused)?;
        Ok(product)
    }

    /// The output `y`, from values that have been rounded already.
    pub(super) fn outputs(&self, y: &[f32]) -> Tensors {
        Tensors::one("y", super::matrix::floats(self.setting.output, &self.extents()[..2], y))
    }

    /// The same with only these rows of x, these rows of the weights, and these columns of both.
    pub(super) fn selected(&self, [rows, columns, terms]: [&[usize]; 3]) -> Option<Self> {
        let bias = self.bias.as_ref().map(|bias| columns.iter().map(|&n| bias[n]).collect());
        let x = self.x.selected(rows, terms)?;
        Some(Self { setting: self.setting.clone(), x, w: self.w.selected(columns, terms)?, bias })
    }
}
