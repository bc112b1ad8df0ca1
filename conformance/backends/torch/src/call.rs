//! One call: its inputs on the device, the checks that kernels share, and its outputs.

use std::collections::HashMap;
use std::ops::{Index, RangeBounds};

use bitexact_api::{BackendError, Case, Dtype, Element, View};
use tch::{Device, Kind, Tensor};

pub(crate) type Result<T> = std::result::Result<T, BackendError>;

/// An op. It checks the case's signature before it touches the tensors.
pub(crate) type Kernel = fn(&Call<'_>) -> Result<Vec<Output>>;

/// A case with its inputs as libtorch tensors, which indexing by name gives.
pub(crate) struct Call<'a> {
    pub(crate) case: &'a Case,
    pub(crate) device: Device,
    inputs: HashMap<&'a str, Tensor>,
}

/// libtorch has no arithmetic on U16, U32 and U64, so their bits travel as signed integers.
pub(crate) fn kind(dtype: Dtype) -> Option<Kind> {
    Some(match dtype {
        Dtype::F32 => Kind::Float,
        Dtype::F16 => Kind::Half,
        Dtype::BF16 => Kind::BFloat16,
        Dtype::U8 => Kind::Uint8,
        Dtype::I8 => Kind::Int8,
        Dtype::I16 | Dtype::U16 => Kind::Int16,
        Dtype::I32 | Dtype::U32 => Kind::Int,
        Dtype::I64 | Dtype::U64 => Kind::Int64,
        _ => return None,
    })
}

pub(crate) fn extents(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&extent| extent as i64).collect()
}

/// The same values as a view into a larger buffer of other bits.
fn laid_out(tensor: Tensor, view: Option<View>) -> Tensor {
    let (len, options) = (tensor.numel() as i64, (tensor.kind(), tensor.device()));
    let mut place = match view {
        Some(View::Strided) => {
            Tensor::full([tensor.size(), vec![2]].concat(), 85, options).select(-1, 1)
        }
        Some(_) => {
            Tensor::full([len + 6], 85, options).narrow(0, 3, len).view(tensor.size().as_slice())
        }
        None => return tensor,
    };
    place.copy_(&tensor);
    place
}

impl<'a> Call<'a> {
    pub(crate) fn new(case: &'a Case, device: Device) -> Self {
        let upload = |(name, input): (&'a str, &bitexact_api::Tensor)| {
            let tensor = Tensor::from_data_size(
                input.bytes(),
                &extents(input.shape()),
                kind(input.dtype())?,
            );
            Some((name, laid_out(tensor.to_device(device), case.view)))
        };
        Self { case, device, inputs: case.inputs.iter().filter_map(upload).collect() }
    }

    /// A number to divide by. On CUDA, dividing by a host scalar multiplies by its reciprocal.
    pub(crate) fn divisor(&self, value: f64) -> Tensor {
        Tensor::scalar_tensor(value, (Kind::Float, self.device))
    }
}

impl Index<&str> for Call<'_> {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        &self.inputs[name]
    }
}

pub(crate) fn require(holds: bool, name: &str, expected: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(BackendError::Rejects(format!("{name}: expected {expected}"))) }
}

/// Refuses a tensor with an element outside `range`, in one pass. A NaN is outside every range.
pub(crate) fn require_floats(
    name: &str,
    tensor: &Tensor,
    range: impl RangeBounds<f64>,
    expected: &str,
) -> Result<()> {
    let ends = (tensor.numel() > 0).then(|| <[Tensor; 2]>::from(tensor.aminmax(None, false)));
    require(ends.iter().flatten().all(|end| range.contains(&end.double_value(&[]))), name, expected)
}

/// The same for integers, which f64 would not hold exactly.
pub(crate) fn require_integers(
    name: &str,
    tensor: &Tensor,
    range: impl RangeBounds<i64>,
    expected: &str,
) -> Result<()> {
    let ends = (tensor.numel() > 0).then(|| <[Tensor; 2]>::from(tensor.aminmax(None, false)));
    require(ends.iter().flatten().all(|end| range.contains(&end.int64_value(&[]))), name, expected)
}

pub(crate) fn require_finite(name: &str, tensor: &Tensor) -> Result<()> {
    require_floats(name, tensor, f64::MIN..=f64::MAX, "finite values")
}

/// A result that is still on the device.
pub(crate) struct Output {
    name: &'static str,
    tensor: Tensor,
    copy_out: fn(&Tensor) -> bitexact_api::Tensor,
}

/// An output whose bits are to be read as `T`, which must have the tensor's width.
pub(crate) fn output<T: Element>(name: &'static str, tensor: Tensor) -> Output {
    assert_eq!(tensor.kind().elt_size_in_bytes(), size_of::<T>(), "the width of output {name}");
    let copy_out = |tensor: &Tensor| {
        let mut values = bytemuck::zeroed_vec::<T>(tensor.numel());
        tensor.copy_data_u8(bytemuck::cast_slice_mut(&mut values), tensor.numel());
        bitexact_api::Tensor::new(
            &Vec::from_iter(tensor.size().iter().map(|&extent| extent as usize)),
            values,
        )
    };
    Output { name, tensor: tensor.contiguous(), copy_out }
}

impl Output {
    pub(crate) fn download(self) -> (&'static str, bitexact_api::Tensor) {
        (self.name, (self.copy_out)(&self.tensor))
    }
}
