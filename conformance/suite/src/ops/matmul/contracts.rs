//! Judging a matmul's outputs.

use bitexact_api::{Case, Container, FormatError, Tensor, Tensors};
use bitexact_oracle::matmul::{Legal, Term};

use super::Matmul;
use super::matrix::widened;
use super::setting::Parts;
use crate::compare;
use crate::judge::{Failed, Kind, Tally, Verdict, declined};
use crate::op::variant::edited;
use crate::op::{Contract, Kernel, Op, OwnContract, Trial};

/// Above this many products, outputs that are the oracle's pass with no second look at the case.
const LARGE: usize = 1 << 21;

const INEXACT: &str = "not bit for bit: under this format and precision, some cases of the exact \
    classes are not exact, and were judged by intervals";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MatmulContract {
    /// Each output lies within the oracle's interval.
    Bounded,
    /// At one shape, a row's bits depend on neither its place nor the other rows.
    RowsIndependent,
    /// Nor do they depend on the number of rows.
    BatchInvariant,
}

impl MatmulContract {
    const ALL: [Self; 3] = [Self::Bounded, Self::RowsIndependent, Self::BatchInvariant];

    /// Its name in a case file, which for a law is that of its class too.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Bounded => "bounded",
            Self::RowsIndependent => "law-rows-independent",
            Self::BatchInvariant => "law-batch-invariant",
        }
    }

    pub(super) fn read(file: &Container) -> Result<Contract, String> {
        let found = file.text("contract");
        let contract = Self::ALL.into_iter().find(|contract| Some(contract.name()) == found);
        let expected = "bounded, law-rows-independent or law-batch-invariant";
        contract
            .map(Contract::from)
            .ok_or_else(|| FormatError::metadata("contract", expected, found).to_string())
    }
}

impl OwnContract for MatmulContract {
    fn has_answer(&self) -> bool {
        *self == Self::Bounded
    }

    fn pattern(&self) -> Option<&'static str> {
        Some(match self {
            Self::Bounded => "only with scales that are not powers of two, or with rare codes",
            Self::RowsIndependent => "only in that a row depends on its place or on other rows",
            Self::BatchInvariant => "only in that a row depends on the number of rows",
        })
    }

    fn saved_in(&self, file: Container, _: &Case) -> Container {
        file.with_text("contract", self.name())
    }
}

/// The legal values of each output of a valid case.
pub(super) fn legal(case: &Case) -> Option<Vec<Legal>> {
    Parts::of(case).ok()?.product(&[]).ok()?.legal().ok()
}

/// `y` from one call, unless that is a verdict already.
fn answer(
    trial: &Trial,
    case: &Case,
    like: &Tensors,
    kernel: &mut Kernel<'_>,
) -> Result<Tensors, Verdict> {
    let got = kernel(case).map_err(|error| declined(trial, error))?;
    match compare::signatures(like, &got) {
        Ok(()) => Ok(got),
        Err(message) => {
            let failed = Failed::new(Kind::WrongSignature, trial, message);
            Err(failed.with_outputs(like.clone(), got).into())
        }
    }
}

pub(super) fn judge(op: Matmul, trial: &Trial, kernel: &mut Kernel<'_>) -> Verdict {
    let judged = match (trial.expected(&op), trial.contract.own()) {
        (Err(reason), _) => Err(Verdict::Void(format!("the oracle refuses the input: {reason}"))),
        (Ok(expected), None | Some(MatmulContract::Bounded)) => {
            one_call(op, trial, expected, kernel)
        }
        (Ok(expected), Some(&law)) => several_calls(op, trial, law, expected, kernel),
    };
    judged.map_or_else(|verdict| verdict, Verdict::Passed)
}

fn one_call(
    op: Matmul,
    trial: &Trial,
    expected: &Tensors,
    kernel: &mut Kernel<'_>,
) -> Result<Tally, Verdict> {
    let case = &trial.case;
    let got = answer(trial, case, expected, kernel)?;
    let is_meant_exact = matches!(trial.contract, Contract::Oracle);
    let is_large = op.shape(case).is_some_and(|shape| shape.iter().product::<usize>() > LARGE);
    if is_meant_exact && is_large && compare::outputs(&op, case, expected, &got).is_ok() {
        return Ok(Tally::default());
    }
    let legal = legal(case).filter(|legal| legal.iter().any(Legal::is_judged));
    let legal = legal
        .ok_or_else(|| Verdict::Void("a right kernel may overflow or underflow".to_owned()))?;

    let values = widened(&got["y"]);
    let mended = edited(&got["y"], |bytes, width| {
        let pairs = bytes.chunks_mut(width).zip(expected["y"].bytes().chunks(width));
        for (index, (own, right)) in pairs.enumerate() {
            if legal[index].holds(values[index]) {
                own.copy_from_slice(right);
            }
        }
    });
    if let Err(mut mismatch) = compare::outputs(&op, case, expected, &Tensors::one("y", mended)) {
        let first = mismatch.places.first().map(|place| legal[place.index]);
        if let Some(Legal { low, high, .. }) = first.filter(|first| first.low < first.high) {
            mismatch.message += &format!("\nthe first may be anything from {low:?} to {high:?}");
        }
        return Err(Failed::new(Kind::WrongValues, trial, mismatch)
            .with_outputs(expected.clone(), got)
            .into());
    }
    let count =
        |is_counted: fn(&Legal) -> bool| legal.iter().filter(|own| is_counted(own)).count() as u64;
    let loose = count(|own| own.is_judged() && own.low < own.high);
    let unjudged = count(|own| !own.is_judged());
    Ok(Tally {
        bounded: count(|own| own.is_judged() && !own.is_exact),
        loose,
        unjudged,
        note: (is_meant_exact && loose + unjudged > 0).then_some(INEXACT),
        ..Tally::default()
    })
}

/// The rows of the first call that each later call is made of.
fn later_rows(law: MatmulContract, rows: usize) -> Vec<(&'static str, Vec<usize>)> {
    match law {
        MatmulContract::BatchInvariant => vec![
            ("alone", vec![rows - 1]),
            ("among half as many rows", (0..rows.div_ceil(2)).collect()),
        ],
        _ => vec![
            ("on a second run", (0..rows).collect()),
            ("with the rows in reverse order", (0..rows).rev().collect()),
            ("when every row is the same", vec![rows / 2; rows]),
        ],
    }
}

fn several_calls(
    op: Matmul,
    trial: &Trial,
    law: MatmulContract,
    expected: &Tensors,
    kernel: &mut Kernel<'_>,
) -> Result<Tally, Verdict> {
    let void = || Verdict::Void("the rows of x cannot be taken apart".to_owned());
    let parts = Parts::of(&trial.case).map_err(|_| void())?;
    let [m, n, k] = parts.extents();
    let x = parts.x.operand(&[]).map_err(|_| void())?;
    let first = answer(trial, &trial.case, expected, kernel)?;
    let row_bytes = first["y"].bytes().len() / m;
    for (how, rows) in later_rows(law, m) {
        let Some(moved) = parts.x.selected(&rows, &Vec::from_iter(0..k)) else { continue };
        // Rows that share a scale may change when they move.
        let is_same = |own: &bitexact_oracle::matmul::Operand| {
            rows.iter()
                .enumerate()
                .all(|(at, &row)| own.row(at).map(Term::value).eq(x.row(row).map(Term::value)))
        };
        if !moved.operand(&[]).is_ok_and(|own| is_same(&own)) {
            continue;
        }
        let bytes = rows.iter().flat_map(|row| &first["y"].bytes()[row * row_bytes..][..row_bytes]);
        let same = Tensor::from_bytes(
            first["y"].dtype(),
            &[rows.len(), n],
            &Vec::from_iter(bytes.copied()),
        );
        let same = Tensors::one("y", same.ok_or_else(void)?);
        let mut later = Parts { x: moved, ..parts.clone() }.case();
        later.view = trial.case.view;
        let got = answer(trial, &later, &same, kernel)?;
        if let Err(mut mismatch) = compare::outputs(&op, &later, &same, &got) {
            mismatch.message = format!("a row gives other bits {how}: {}", mismatch.message);
            return Err(Failed::new(Kind::WrongValues, trial, mismatch)
                .with_outputs(same, got)
                .into());
        }
    }
    Ok(Tally::default())
}

/// Whether two kernels with one mistake may differ so much. Where the case is not exact, each
/// rounds in its own way, and by more if the mistake has made the numbers larger.
pub(super) fn alike(op: Matmul, case: &Case, model: &Tensors, got: &Tensors) -> bool {
    if compare::outputs(&op, case, model, got).is_ok() {
        return true;
    }
    let Some(legal) = compare::signatures(model, got).ok().and_then(|()| legal(case)) else {
        return false;
    };
    let pairs = widened(&model["y"]).into_iter().zip(widened(&got["y"]));
    pairs.zip(legal).all(|((model, got), legal)| {
        let room = (legal.high - legal.low).max(model.abs() / 32.0);
        model == got || !legal.is_judged() || !legal.is_exact && (model - got).abs() <= room
    })
}
