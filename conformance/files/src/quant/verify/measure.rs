//! Compares all of a layer's values with the original's.

use bitexact_api::{Dtype, bf16, f16};

use super::noise;
use super::original::Original;
use crate::Result;
use crate::deviation::Sums;
use crate::quant::layer::Storage;
use crate::quant::window::{WINDOW, Window};
use crate::quant::{Arithmetic, Layer};
use crate::work::parallel_on;

/// Errors are also judged in stretches of this many values, so that damage in one place shows.
pub(super) const STRETCH: usize = 256;

/// The most that rounding lets one stretch's squared error exceed what is expected by.
pub(super) const STRETCH_LIMIT: f64 = 16.0;

/// A layer and what it should be near.
pub(super) struct Trial<'a> {
    pub(super) layer: &'a Layer,
    pub(super) original: Original<'a>,
    pub(super) arithmetic: &'a Arithmetic<'a>,
    /// The original's least and greatest values, if one scale serves all of them.
    pub(super) extremes: Option<[f32; 2]>,
}

/// What a pass over a layer found.
#[derive(Clone, Default)]
pub(super) struct Measure {
    pub(super) sums: Sums,
    /// The sum of squared errors that plain rounding is expected to leave.
    pub(super) expected: f64,
    /// The first index at which the layer is not finite and the original is.
    pub(super) not_finite: Option<usize>,
    pub(super) original_not_finite: bool,
    /// For plain floats: how many values are not a cast of the original, and the first index.
    pub(super) miscast: (usize, Option<usize>),
    /// The greatest ratio of a stretch's squared error to what is expected, and where it starts.
    pub(super) worst_stretch: (f64, usize),
    /// The same among stretches whose error is over half the size of their values.
    pub(super) worst_ruined_stretch: (f64, usize),
    /// The start of a stretch that is all zeros, though rounding would have kept its values.
    pub(super) blank_stretch: Option<usize>,
    /// The window with the greatest such ratio.
    pub(super) worst_window: Option<(f64, Window)>,
}

impl Measure {
    fn add(&mut self, later: Self) {
        self.sums.add(later.sums);
        self.expected += later.expected;
        self.not_finite = self.not_finite.or(later.not_finite);
        self.blank_stretch = self.blank_stretch.or(later.blank_stretch);
        self.original_not_finite |= later.original_not_finite;
        self.miscast = (self.miscast.0 + later.miscast.0, self.miscast.1.or(later.miscast.1));
        if later.worst_stretch.0 > self.worst_stretch.0 {
            self.worst_stretch = later.worst_stretch;
        }
        if later.worst_ruined_stretch.0 > self.worst_ruined_stretch.0 {
            self.worst_ruined_stretch = later.worst_ruined_stretch;
        }
        let ratio = |window: &Option<(f64, Window)>| window.as_ref().map(|(ratio, _)| *ratio);
        if ratio(&later.worst_window) > ratio(&self.worst_window) {
            self.worst_window = later.worst_window;
        }
    }

    /// The error over the expected error.
    pub(super) fn excess(&self) -> f64 {
        ratio(self.sums.error_squares(), self.expected).sqrt()
    }

    pub(super) fn expected_error(&self) -> f64 {
        ratio(self.expected, self.sums.value_squares()).sqrt()
    }
}

/// A quotient in which nothing over nothing is 0.
pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    if part == 0.0 { 0.0 } else { part / whole }
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        layer: &'a Layer,
        original: Original<'a>,
        arithmetic: &'a Arithmetic<'a>,
    ) -> Result<Self> {
        let mut trial = Self { layer, original, arithmetic, extremes: None };
        if layer.described().is_some_and(|described| described.format.block.rows.is_none()) {
            let widen = |[least, greatest]: [f32; 2], [low, high]: [f32; 2]| {
                [least.min(low), greatest.max(high)]
            };
            let mut extremes = [0.0; 2];
            trial.each_window(
                |window| Ok(trial.wanted(&window)?.iter().map(|&x| [x; 2]).fold([0.0; 2], widen)),
                |more| extremes = widen(extremes, more),
            )?;
            trial.extremes = Some(extremes);
        }
        Ok(trial)
    }

    pub(super) fn wanted(&self, window: &Window) -> Result<Vec<f32>> {
        self.original.read(self.layer, window)
    }

    pub(super) fn steps(&self, wanted: &[f32], window: &Window) -> Vec<f32> {
        let peak = self.extremes.map_or(0.0, |extremes| noise::peak(&extremes));
        noise::steps(self.layer, wanted, window.columns.len(), peak)
    }

    /// Works on every window, and collects the results in order.
    pub(super) fn each_window<Done: Send>(
        &self,
        work: impl Fn(Window) -> Result<Done> + Sync,
        collect: impl FnMut(Done) + Send,
    ) -> Result<()> {
        let windows = self.layer.windows(WINDOW);
        let threads = self.layer.threads().min(windows.len());
        parallel_on(threads, windows, |window, []| work(window), collect)
    }

    pub(super) fn measure(&self) -> Result<Measure> {
        let mut whole = Measure::default();
        self.each_window(|window| self.measure_window(window), |more| whole.add(more))?;
        Ok(whole)
    }

    pub(super) fn measure_window(&self, window: Window) -> Result<Measure> {
        let wanted = self.wanted(&window)?;
        let found = self.layer.values(&window, self.arithmetic)?;
        let found = found.values::<f32>().unwrap_or_default();
        let place = |value| self.layer.index_of(&window, value);
        let steps = self.steps(&wanted, &window);
        let expected: Vec<f64> = steps.chunks(STRETCH).map(noise::squares).collect();
        let mut measure = Measure { expected: expected.iter().sum(), ..Measure::default() };

        // Searches and shared scales let a quiet stretch have the error of its neighbours.
        let mean = measure.expected / expected.len() as f64;
        let stretches = wanted.chunks(STRETCH).zip(found.chunks(STRETCH)).zip(expected);
        for (number, ((wanted, found), expected)) in stretches.enumerate() {
            let sums = Sums::between(wanted, found);
            let excess = ratio(sums.error_squares(), expected + mean);
            if excess > measure.worst_stretch.0 {
                measure.worst_stretch = (excess, place(number * STRETCH));
            }
            let is_ruined = 4.0 * sums.error_squares() > sums.value_squares();
            let is_blank = is_ruined && excess > STRETCH_LIMIT && noise::peak(found) == 0.0;
            measure.blank_stretch =
                measure.blank_stretch.or(is_blank.then(|| place(number * STRETCH)));
            if is_ruined && excess > measure.worst_ruined_stretch.0 {
                measure.worst_ruined_stretch = (excess, place(number * STRETCH));
            }
            measure.sums.add(sums);
        }
        measure.original_not_finite = !noise::peak(&wanted).is_finite();
        if !noise::peak(found).is_finite() {
            let is_broken =
                |(wanted, found): (&f32, &f32)| wanted.is_finite() && !found.is_finite();
            measure.not_finite = wanted.iter().zip(found).position(is_broken).map(place);
        }
        if let Storage::Plain = self.layer.storage {
            let dtype = self.layer.parts[0].dtype;
            let mut wrong = (0..found.len()).filter(|&at| !is_cast(wanted[at], found[at], dtype));
            let first = wrong.next();
            measure.miscast = (wrong.count() + usize::from(first.is_some()), first.map(place));
        }
        let excess = ratio(measure.sums.error_squares(), measure.expected);
        measure.worst_window = Some((if excess.is_nan() { f64::INFINITY } else { excess }, window));
        Ok(measure)
    }
}

/// Whether `found` is the original in `dtype`. Tools often load a model in 16 bits on the way.
fn is_cast(original: f32, found: f32, dtype: Dtype) -> bool {
    let round = |value, dtype| match dtype {
        Dtype::F16 => f16::from_f32(value).to_f32(),
        Dtype::BF16 => bf16::from_f32(value).to_f32(),
        _ => value,
    };
    let by_way_of = |middle| round(round(original, middle), dtype) == found;
    original == found
        || original.is_nan() && found.is_nan()
        || [Dtype::F32, Dtype::F16, Dtype::BF16].into_iter().any(by_way_of)
}
