//! What a quantised matmul may answer.
//!
//! ```text
//! y[m,n] = round(Σk x[m,k]·w[n,k] + bias[n])
//! ```
//!
//! Right kernels add in any order, and round their operands and sums within a [`Freedom`]. So each
//! output has a range of [`Legal`] values. Where the inputs are so plain that no step before the
//! last can round, that range is one value. docs/matmul.md gives the rules and the reasons.
//!
//! ```
//! use bitexact_oracle::matmul::{Freedom, Operand, Product};
//! use bitexact_oracle::quant::Precision;
//!
//! let product = |x: [f32; 2]| Product {
//!     x: Operand::plain(x.into(), 2),
//!     w: Operand::plain(vec![3.0, 5.0], 2),
//!     bias: None,
//!     output: Precision::F32,
//!     freedom: Freedom::tight(),
//! };
//! let whole = product([2.0, -1.0]).legal()?[0];
//! assert!(whole.is_exact && (whole.low, whole.high) == (1.0, 1.0));
//! assert!(!product([0.1, 0.7]).legal()?[0].is_exact);
//! # Ok::<(), bitexact_oracle::Refusal>(())
//! ```

mod exact;
mod interval;
mod operand;

#[doc(hidden)]
pub use self::exact::unit_of;
pub use self::operand::{Operand, Scaling, Term};
use crate::quant::Precision;
use crate::refusal::{Refusal, require_finite, require_shape};

/// What a kernel may do besides reordering, splitting, fusing and truncating its sums.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Freedom {
    /// The types that a scaled operand, or any of its parts, may be rounded to.
    pub operands: Vec<Precision>,
    /// How often each operand may be rounded on its way.
    pub roundings: u32,
    /// The blocks of x that may be quantised again, to int8. `usize::MAX` is a whole row.
    pub requantized: Vec<usize>,
    /// The bits that a sum keeps, at most 24.
    pub sum_bits: u32,
    /// The same for a sum of float codes that share their scales.
    pub fp8_sum_bits: u32,
    /// Whether the sum may be rounded to the output's type before the bias is added.
    pub late_bias: bool,
}

impl Freedom {
    /// That of a kernel that does everything in f32.
    pub fn tight() -> Self {
        Self {
            operands: Vec::new(),
            roundings: 2,
            requantized: Vec::new(),
            sum_bits: 24,
            fp8_sum_bits: 24,
            late_bias: false,
        }
    }

    /// Whether anything may be held in an f16, whose range is narrow.
    pub fn may_use_f16(&self) -> bool {
        self.operands.contains(&Precision::F16)
            || self.sum_bits <= 11
            || !self.requantized.is_empty()
    }

    /// The significant bits of the narrowest operand type.
    pub fn operand_bits(&self) -> u32 {
        self.operands.iter().map(|&operand| significant_bits(operand)).min().unwrap_or(24)
    }
}

fn significant_bits(precision: Precision) -> u32 {
    match precision {
        Precision::F32 => 24,
        Precision::BF16 => 8,
        Precision::F16 => 11,
    }
}

/// The values that one output may have. The two zeros count as equal.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Legal {
    /// The least.
    pub low: f32,
    /// The greatest.
    pub high: f32,
    /// Whether the five rules hold, so that only the last rounding can happen.
    pub is_exact: bool,
}

impl Legal {
    /// For an output whose terms may overflow or underflow in a right kernel.
    const ANYTHING: Self = Self { low: f32::NEG_INFINITY, high: f32::INFINITY, is_exact: false };

    /// Whether it rules anything out.
    pub fn is_judged(&self) -> bool {
        *self != Self::ANYTHING
    }

    /// Whether a kernel may give this value.
    pub fn holds(&self, value: f32) -> bool {
        !self.is_judged() || (self.low..=self.high).contains(&value)
    }
}

/// One matmul.
#[derive(Clone, Debug)]
pub struct Product {
    /// The activations: M rows of K.
    pub x: Operand,
    /// The weights: N rows of K.
    pub w: Operand,
    /// One for each row of `w`.
    pub bias: Option<Vec<f32>>,
    /// The type of the outputs.
    pub output: Precision,
    /// What the kernel has declared.
    pub freedom: Freedom,
}

impl Product {
    /// The M·N outputs: each sum in f64, rounded to f32 and then to the output's type. In an exact
    /// case only the last of those roundings changes anything.
    pub fn nearest(&self) -> Result<Vec<f32>, Refusal> {
        self.check()?;
        let [rows, columns] = [self.x.rows(), self.w.rows()];
        let x: Vec<_> = (0..rows).map(|m| non_zero(self.x.row(m).map(Term::value))).collect();
        let mut y = vec![0.0; rows * columns];
        for n in 0..columns {
            let w: Vec<f64> = self.w.row(n).map(Term::value).collect();
            for (m, x) in x.iter().enumerate() {
                y[m * columns + n] = self.rounded(dot(x, &w) + self.bias_of(n));
            }
        }
        Ok(y)
    }

    /// The legal values of each of the M·N outputs.
    pub fn legal(&self) -> Result<Vec<Legal>, Refusal> {
        self.check()?;
        let [rows, columns] = [self.x.rows(), self.w.rows()];
        let x: Vec<_> = (0..rows).map(|m| exact::Activations::new(self, m)).collect();
        let mut legal = vec![Legal::ANYTHING; rows * columns];
        for n in 0..columns {
            let w = exact::Weights::new(self, n);
            for (m, x) in x.iter().enumerate().filter(|(_, x)| x.row.is_tame && w.row.is_tame) {
                let sum = dot(&x.values, &w.values);
                let bias = self.bias_of(n);
                legal[m * columns + n] = if exact::cannot_round(self, x, &w, bias) {
                    // Rules 4 and 5.
                    let range = self.around(sum, 0.0, bias);
                    Legal { is_exact: range.low == range.high && !x.values.is_empty(), ..range }
                } else {
                    interval::error(self, x, n, bias)
                        .map_or(Legal::ANYTHING, |error| self.around(sum, error, bias))
                };
            }
        }
        Ok(legal)
    }

    /// The outputs for a sum that is off by at most `error`.
    fn around(&self, sum: f64, error: f64, bias: f64) -> Legal {
        let ends = |sum: f64| {
            let at_once = self.rounded(sum + bias);
            let is_late = self.freedom.late_bias && self.bias.is_some();
            [
                at_once,
                if is_late { self.rounded(f64::from(self.rounded(sum)) + bias) } else { at_once },
            ]
        };
        let [low, late_low] = ends(sum - error);
        let [high, late_high] = ends(sum + error);
        Legal { low: low.min(late_low), high: high.max(late_high), is_exact: false }
    }

    fn rounded(&self, value: f64) -> f32 {
        self.output.round(value as f32)
    }

    fn bias_of(&self, n: usize) -> f64 {
        self.bias.as_ref().map_or(0.0, |bias| bias[n].into())
    }

    /// Whether both sides are float codes, which tensor cores add with fewer bits.
    pub fn has_float_codes(&self) -> bool {
        self.x.least_normal.is_some() && self.w.least_normal.is_some()
    }

    /// Refuses shapes that disagree, and numbers that are not finite.
    pub fn check(&self) -> Result<(), Refusal> {
        self.x.check("x")?;
        self.w.check("the weights")?;
        require_shape("a row of x", &self.x.group_of, &[self.w.columns()])?;
        if let Some(bias) = &self.bias {
            require_shape("bias", bias, &[self.w.rows()])?;
            require_finite("bias", bias)?;
        }
        Ok(())
    }
}

/// The numbers of a row that are not zero, each with its k.
type Sparse = Vec<(usize, f64)>;

fn non_zero(row: impl Iterator<Item = f64>) -> Sparse {
    row.enumerate().filter(|&(_, value)| value != 0.0).collect()
}

fn dot(x: &[(usize, f64)], w: &[f64]) -> f64 {
    // Four sums, because each addition has to wait for the one before it.
    let mut sums = [0.0; 4];
    let (fours, rest) = x.as_chunks::<4>();
    for four in fours {
        for (sum, &(k, x)) in sums.iter_mut().zip(four) {
            *sum += x * w[k];
        }
    }
    rest.iter().map(|&(k, x)| x * w[k]).chain(sums).sum()
}

fn power_of_two(exponent: i32) -> f64 {
    libm::scalbn(1.0, exponent)
}
