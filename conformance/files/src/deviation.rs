//! How far one set of values is from another.

use serde::Serialize;

use crate::number::spelled;

/// The size of the errors in some values, summed in f64.
///
/// A NaN or an infinity counts for nothing where the other side has the same, and otherwise as an
/// infinite error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Deviation {
    /// The largest absolute error.
    #[serde(serialize_with = "spelled")]
    pub max_abs: f64,
    /// The Frobenius norm of the errors.
    #[serde(serialize_with = "spelled")]
    pub frobenius: f64,
    /// That norm over the norm of the original values. It is 0 where there is no error.
    #[serde(serialize_with = "spelled")]
    pub rel_frobenius: f64,
}

/// A [`Deviation`] in the making.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sums {
    max_abs: f64,
    error_squares: f64,
    value_squares: f64,
}

impl Sums {
    pub(crate) fn between<A, B>(original: &[A], other: &[B]) -> Self
    where
        A: Into<f64> + Copy,
        B: Into<f64> + Copy,
    {
        // Separate sums for each lane, so that the compiler may use vectors.
        const LANES: usize = 4;
        let (a, b) = (original.as_chunks::<LANES>(), other.as_chunks::<LANES>());
        let (mut largest, mut errors, mut values) = ([0.0; LANES], [0.0; LANES], [0.0; LANES]);
        for (a, b) in a.0.iter().zip(b.0) {
            for lane in 0..LANES {
                let (value, other): (f64, f64) = (a[lane].into(), b[lane].into());
                let error = (other - value).abs();
                largest[lane] = if error > largest[lane] { error } else { largest[lane] };
                errors[lane] += error * error;
                values[lane] += value * value;
            }
        }
        let whole = Self {
            max_abs: largest.into_iter().fold(0.0, f64::max),
            error_squares: errors.iter().sum(),
            value_squares: values.iter().sum(),
        };
        let (mut sums, rest) = match whole.error_squares.is_finite() {
            true => (whole, a.1.iter().zip(b.1)),
            false => (Self::default(), original.iter().zip(other)),
        };
        rest.for_each(|(&value, &other)| sums.add(Self::of_one(value.into(), other.into())));
        sums
    }

    fn of_one(value: f64, other: f64) -> Self {
        let error = match (other - value).abs() {
            _ if value == other || (value.is_nan() && other.is_nan()) => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error,
        };
        let value_squares = if value.is_finite() { value * value } else { 0.0 };
        Self { max_abs: error, error_squares: error * error, value_squares }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.max_abs = self.max_abs.max(other.max_abs);
        self.error_squares += other.error_squares;
        self.value_squares += other.value_squares;
    }

    pub(crate) fn error_squares(self) -> f64 {
        self.error_squares
    }

    pub(crate) fn value_squares(self) -> f64 {
        self.value_squares
    }

    pub(crate) fn deviation(self) -> Deviation {
        let frobenius = self.error_squares.sqrt();
        let rel_frobenius =
            if frobenius == 0.0 { 0.0 } else { frobenius / self.value_squares.sqrt() };
        Deviation { max_abs: self.max_abs, frobenius, rel_frobenius }
    }
}
