//! Where a failure lies. Reading the weights back one at a time tells a wrong weight from a wrong sum.

use std::time::{Duration, Instant};

use bitexact_oracle::matmul::{Operand, Scaling, Term};

use super::activations::{self, Aim, Heft, hot_column};
use super::matrix::widened;
use super::setting::Parts;
use crate::interrupt::is_interrupted;
use crate::judge::{Failed, Kind};
use crate::op::{Draw, Kernel};

/// The time for the reads. With one row, each weight of a row takes a call.
const TIME: Duration = Duration::from_secs(4);

/// What one call has shown of one weight.
struct Read {
    /// The row of x, the column of y, and the term.
    place: [usize; 3],
    /// The weight that the kernel used.
    found: f64,
    is_wrong: bool,
}

/// What a kernel may take for the weight at a column and a term.
type Guess = (&'static str, fn(&Operand, usize, usize) -> Option<f64>);

/// The weight under a scaling that is made from its own and that of a nearby group.
fn rescaled(
    w: &Operand,
    [n, k]: [usize; 2],
    [rows, groups]: [isize; 2],
    take: fn(Scaling, Scaling) -> Scaling,
) -> Option<f64> {
    let row = n.saturating_add_signed(rows).min(w.rows() - 1);
    let group = w.group_of[k].saturating_add_signed(groups).min(w.groups - 1);
    let own = w.term(n, k);
    Some(Term { scaling: take(own.scaling, w.scalings[row * w.groups + group]), ..own }.value())
}

fn its_scale(own: Scaling, other: Scaling) -> Scaling {
    Scaling { scale: other.scale, ..own }
}

fn with_code(w: &Operand, [n, k]: [usize; 2], [row, column]: [usize; 2]) -> Option<f64> {
    let code = (row < w.rows() && column < w.columns()).then(|| w.term(row, column).code)?;
    Some(Term { code, ..w.term(n, k) }.value())
}

const GUESSES: [Guess; 11] = [
    ("are left out", |_, _, _| Some(0.0)),
    ("are added twice", |w, n, k| Some(2.0 * w.term(n, k).value())),
    ("have the wrong sign", |w, n, k| Some(-w.term(n, k).value())),
    ("use the previous group's scale", |w, n, k| rescaled(w, [n, k], [0, -1], its_scale)),
    ("use the next group's scale", |w, n, k| rescaled(w, [n, k], [0, 1], its_scale)),
    ("use the first group's scale", |w, n, k| rescaled(w, [n, k], [0, isize::MIN], its_scale)),
    ("use the previous column's scale", |w, n, k| rescaled(w, [n, k], [-1, 0], its_scale)),
    ("use the previous group's zero point or minimum", |w, n, k| {
        rescaled(w, [n, k], [0, -1], |own, other| its_scale(other, own))
    }),
    ("lack their zero point or minimum", |w, n, k| {
        rescaled(w, [n, k], [0, 0], |own, _| its_scale(Scaling::NONE, own))
    }),
    ("take the code of the term beside them", |w, n, k| with_code(w, [n, k], [n, k ^ 1])),
    ("take the code of the column beside them", |w, n, k| with_code(w, [n, k], [n ^ 1, k])),
];

/// Every weight of `parts`, through calls of its own shape with one x in each row.
fn read_back(
    parts: &Parts,
    w: &Operand,
    failed: &Failed,
    kernel: &mut Kernel<'_>,
) -> Option<Vec<Read>> {
    let [rows, columns, terms] = parts.extents();
    let (heft, draw) = (Heft::of(w), &mut Draw::seeded("read back"));
    let deadline = Instant::now() + TIME;
    let mut reads = Vec::new();
    for turn in (0..terms).step_by(rows) {
        if Instant::now() > deadline || is_interrupted() {
            return None;
        }
        let (setting, aim) = (&parts.setting, Aim::OneHot(turn));
        let plan = activations::Plan {
            setting,
            w,
            heft: &heft,
            rows,
            aim,
            twins: 0,
            exponent: -5,
            has_bias: false,
        };
        let reading = Parts { x: plan.make(draw)?, bias: None, ..parts.clone() };
        let mut case = reading.case();
        case.view = failed.trial.case.view;
        let got = match kernel(&case) {
            Ok(got) => widened(got.get("y").filter(|y| y.shape() == [rows, columns])?),
            Err(_) => return None,
        };
        let product = reading.product(&[]).ok()?;
        for (index, (legal, y)) in product.legal().ok()?.into_iter().zip(got).enumerate() {
            let (m, n) = (index / columns, index % columns);
            let k = hot_column(turn + m, terms);
            let found = f64::from(y) / product.x.term(m, k).value();
            reads.push(Read { place: [m, n, k], found, is_wrong: !legal.holds(y) });
        }
    }
    Some(reads)
}

/// Such as "the terms k = 4032 to 4095 are left out".
fn in_words(reads: &[Read], w: &Operand, extents: [usize; 3]) -> Option<String> {
    let wrong = || reads.iter().filter(|read| read.is_wrong);
    let span = |axis: usize| {
        let places = || wrong().map(|read| read.place[axis]);
        Some(places().min()?..=places().max()?)
    };
    let spans = [span(0)?, span(1)?, span(2)?];
    // A weight that a mistake happens to leave right must not make the span seem to end early.
    let is_part = |axis: usize| {
        spans[axis].clone().count() * 8 <= extents[axis] * 7 || *spans[axis].start() >= 8
    };
    let range = |axis: usize| match (spans[axis].start(), spans[axis].end()) {
        (first, last) if first == last => format!("{} = {first}", ["m", "n", "k"][axis]),
        (first, last) => format!("{} = {first} to {last}", ["m", "n", "k"][axis]),
    };
    // Each row reads other terms, so wrong rows would pass for wrong terms, and the reverse.
    let rows_say_more = extents[0] > 1 && spans[0].clone().count() * 2 <= extents[0] && {
        let in_wrong_rows = reads.iter().filter(|read| spans[0].contains(&read.place[0]));
        2 * wrong().count() > in_wrong_rows.count()
    };
    let subject = match (rows_say_more, is_part(1), is_part(2)) {
        (true, ..) => format!("in the rows {}, the weights", range(0)),
        (_, true, true) => format!("in the columns {}, the terms {}", range(1), range(2)),
        (_, true, _) => format!("the columns {}", range(1)),
        (_, _, true) => format!("the terms {}", range(2)),
        _ => "the weights".to_owned(),
    };
    let is_inside = |read: &&Read| (0..3).all(|axis| spans[axis].contains(&read.place[axis]));
    let explains = |(_, guess): &&Guess| {
        reads.iter().filter(is_inside).all(|read| {
            let guessed = guess(w, read.place[1], read.place[2]);
            guessed.is_some_and(|guessed| (read.found - guessed).abs() <= guessed.abs() / 128.0)
        })
    };
    // One read fits too much by chance, unless nothing came of it.
    let guesses = if wrong().count() > 3 { &GUESSES[..] } else { &GUESSES[..1] };
    Some(match guesses.iter().find(explains) {
        Some((what, _)) => format!("{subject} {what}"),
        None => {
            let first = wrong().next()?;
            let [_, n, k] = first.place;
            let (count, right) = (wrong().count(), w.term(n, k).value());
            format!(
                "{subject} read back wrong in {count} places, such as w[{n}, {k}] as {} for {right}",
                first.found
            )
        }
    })
}

/// What reading back shows at the shape of a failure, with fresh weights and then with its own.
pub(super) fn locate(failed: &Failed, kernel: &mut Kernel<'_>) -> Option<String> {
    let trial = &failed.trial;
    if failed.kind != Kind::WrongValues || !trial.contract.has_answer() || !trial.before.is_empty()
    {
        return None;
    }
    let own = Parts::of(&trial.case).ok()?;
    let extents @ [m, n, k] = own.extents();
    let fresh = own.setting.exact(extents, Aim::Dense, &mut Draw::seeded("locate"))?;
    let shape = format!("at m = {m}, n = {n}, k = {k}");
    for parts in [fresh, own] {
        let w = parts.w.operand(&[]).ok()?;
        if let Some(found) = in_words(&read_back(&parts, &w, failed, kernel)?, &w, extents) {
            return Some(format!("{shape}, {found}"));
        }
    }
    Some(format!(
        "{shape}, each weight reads back right alone, so the mistake is in the sum, in x or in the bias"
    ))
}
