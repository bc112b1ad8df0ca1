//! Measuring a kernel's accumulator from the terms that it loses. This gives no verdict.

use bitexact_api::Tensors;
use bitexact_oracle::gguf::Role;
use bitexact_oracle::quant::{Element, Quantized, Zero};

use super::matrix::{Matrix, Storage, widened};
use super::palette::{finite_codes, set_scales, set_zeros};
use super::setting::{Parts, Setting};
use super::weights::{self, Fill};
use crate::op::values::power_of_two;
use crate::op::{Draw, Kernel, Limits};
use crate::ops::quant::{Scheme, Stored};

/// The most bits that can be told apart. Terms from 2^-14 to 2^14 fit every dtype.
const WIDEST: i32 = 28;

/// The small term, which the large ones may swamp.
const SMALL: f32 = 1.0 / 16_384.0;

const TERMS: usize = 256;

/// Where a large term, a small one and the opposite of the large one go. One of these puts the
/// three into the same sum, whatever its lanes.
const PLACES: [[usize; 3]; 4] = [[0, 1, 2], [0, 8, 16], [0, 32, 64], [0, 64, 128]];

struct Prober<'a, 'k> {
    setting: &'a Setting,
    extents: [usize; 3],
    /// The distance between terms, which keeps them out of each other's blocks.
    stride: usize,
    kernel: &'a mut Kernel<'k>,
}

/// A matrix of these numbers under scales of 1, if the format has them all.
fn with_values(scheme: &Scheme, shape: [usize; 2], values: &[f32]) -> Option<Matrix> {
    let zero = match scheme.format.zero {
        Zero::Constant(zero) => zero as f32,
        Zero::Stored => 1.0,
        _ => 0.0,
    };
    let codes = finite_codes(scheme);
    let code =
        |value: f32| codes.iter().find(|(_, own)| *own == value + zero).map(|&(code, _)| code);
    let mut items = Quantized::default();
    for run in values.chunk_by(|left, right| left == right) {
        items.codes.extend(std::iter::repeat_n(code(run[0])?, run.len()));
    }
    set_scales(scheme, &vec![1.0; scheme.blocks(&shape, None).ok()?.count()], 0, 1.0, &mut items);
    set_zeros(scheme, || zero, &mut items);
    let mut others = Tensors::new();
    if let Some(size) = scheme.described.block.columns.filter(|_| scheme.described.g_idx) {
        let g_idx = (0..shape[1]).map(|column| (column / size) as i32);
        others.insert("g_idx", bitexact_api::Tensor::vector(g_idx.collect()));
    }
    Matrix::described(&Stored { scheme: scheme.clone(), shape: shape.into(), items, others })
}

impl Prober<'_, '_> {
    /// Weights that are all the same, where x alone can make the terms.
    fn even_weights(&self) -> Option<Matrix> {
        let [_, n, k] = self.extents;
        match &self.setting.w {
            Storage::Plain(dtype) => Some(Matrix::plain(*dtype, [n, k], &vec![1.0; n * k])),
            Storage::Described(scheme) => with_values(scheme, [n, k], &vec![1.0; n * k]),
            Storage::Gguf(stored) => {
                // Terms lie a whole block apart, so one block will do for all.
                let shape = [1, stored.block_values()];
                let plan =
                    weights::Plan { setting: self.setting, shape, fill: Fill::Extreme, twins: 0 };
                let mut block =
                    plan.make(&mut Draw::seeded("probe"))?.tensors["codes"].bytes().to_vec();
                stored
                    .field(Role::Minimum)
                    .into_iter()
                    .for_each(|field| field.write(&mut block, 0, 0));
                let width = k / shape[1] * block.len();
                let codes = bitexact_api::Tensor::new(&[n, width], block.repeat(n * k / shape[1]));
                Some(Matrix {
                    storage: self.setting.w.clone(),
                    shape: [n, k],
                    tensors: Tensors::one("codes", codes),
                })
            }
        }
    }

    /// The kernel's sum of these terms, in small terms.
    fn sum(&mut self, terms: &[(usize, f32)]) -> Option<f32> {
        let [m, n, k] = self.extents;
        let (mut x, mut w) = (vec![0.0; k], vec![1.0; k]);
        let (x, w, unit) = match (&self.setting.x, &self.setting.w) {
            (Storage::Plain(dtype), _) => {
                // An x that is 127 steps is left as it is when it is quantised again.
                let small = if self.stride > 1 { SMALL * 127.0 / 128.0 } else { SMALL };
                terms.iter().for_each(|&(at, term)| x[at * self.stride] = term * small);
                let w = self.even_weights()?;
                let first = w.operand(&[]).ok()?.term(0, 0).value() as f32;
                (Matrix::plain(*dtype, [m, k], &x.repeat(m)), w, small * first)
            }
            (Storage::Described(x_scheme), Storage::Described(w_scheme)) => {
                // Each side holds half of a term's exponent, counted from 2^-6.
                for &(at, term) in terms {
                    let half = power_of_two(libm::ilogbf(term).max(0) / 2);
                    (x[at], w[at]) = (term / half / 64.0, half / 64.0);
                }
                let x = with_values(x_scheme, [m, k], &x.repeat(m))?;
                (x, with_values(w_scheme, [n, k], &w.repeat(n))?, 1.0 / 4096.0)
            }
            _ => return None,
        };
        let parts = Parts { setting: self.setting.clone(), x, w, bias: None };
        let got = (self.kernel)(&parts.case()).ok()?;
        Some(widened(got.get("y")?).first()? / unit)
    }

    /// The sum of 2^`bits`, another term, and −2^`bits`.
    fn between(&mut self, bits: i32, [first, middle, last]: [usize; 3], term: f32) -> Option<f32> {
        self.sum(&[(first, power_of_two(bits)), (middle, term), (last, -power_of_two(bits))])
    }

    /// How many small terms are lost when they fill all other places beside 2^`bits` at the first,
    /// and its opposite at `partner`.
    fn lost(&mut self, bits: i32, partner: usize) -> Option<usize> {
        let term = |at| match at {
            0 => power_of_two(bits),
            _ if at == partner => -power_of_two(bits),
            _ => 1.0,
        };
        let terms = Vec::from_iter((0..TERMS).map(|at| (at, term(at))));
        Some((TERMS - 2).saturating_sub(self.sum(&terms)?.round() as usize))
    }

    fn in_words(&mut self) -> Option<String> {
        let places = if self.stride > 1 { &PLACES[..1] } else { &PLACES };
        let mut swamped = None;
        for (bits, &place) in
            (1..=WIDEST).flat_map(|bits| places.iter().map(move |place| (bits, place)))
        {
            if self.between(bits, place, 1.0)?.abs() < 0.5 {
                swamped = Some((bits, place));
                break;
            }
        }
        let Some((bits, place)) = swamped else {
            return Some(format!(
                "it keeps more than {WIDEST} bits, or adds in an order that hides its width"
            ));
        };
        if self.stride > 1 {
            // Such terms are no powers of two, and most are lost one bit later.
            return Some(format!("it keeps about {} bits between blocks of x", bits - 1));
        }
        // The last place of 2^bits is 2, so three quarters of it is 1.5.
        let rounding =
            if self.between(bits, place, 1.5)? > 1.0 { "rounds to nearest" } else { "truncates" };
        let large = (bits + 2).min(WIDEST);
        let mut lanes = None;
        for partner in (0..8).map(|power| 1 << power) {
            if self.lost(large, partner)? == 0 {
                lanes = Some(partner);
                break;
            }
        }
        let order = match lanes {
            Some(1) => "one term at a time, or in neighbouring pairs".to_owned(),
            Some(lanes) => format!("in {lanes} lanes"),
            None => format!("blocks of {} terms at once", self.lost(large, 1)? + 2),
        };
        Some(format!("it keeps {bits} bits, {rounding}, and adds {order}"))
    }
}

/// One line on a kernel's accumulator.
pub(super) fn accumulator(setting: &Setting, limits: &Limits, kernel: &mut Kernel<'_>) -> String {
    if matches!(&setting.x, Storage::Described(scheme) if !matches!(scheme.format.element, Element::Float(_)))
    {
        return "accumulator: not measured, since integer codes cannot make terms that are far enough apart".to_owned();
    }
    let blocks = setting.freedom.requantized.iter().copied().chain(match setting.w {
        Storage::Gguf(stored) => Some(stored.block_values()),
        _ => None,
    });
    let stride = blocks.max().unwrap_or(1).min(1 << 20);
    let needed = if stride > 1 { 3 * stride } else { TERMS };
    let extents = setting
        .fit([1, 1, needed], limits)
        .filter(|extents| extents[2] >= needed && stride < 1 << 20);
    let measured =
        extents.and_then(|extents| Prober { setting, extents, stride, kernel }.in_words());
    let unknown = "not measured, since the formats or the offer have no room for the probes";
    format!("accumulator: {}", measured.as_deref().unwrap_or(unknown))
}
