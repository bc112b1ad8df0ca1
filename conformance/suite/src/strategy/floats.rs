//! F32 values that are hard to narrow to a float format. All shrink toward +1, or toward zero.

use bitexact_oracle::float::Format;
use proptest::prelude::*;
use proptest::strategy::NewTree;
use proptest::test_runner::TestRunner;

use super::tree::{Pass, Tree};
use crate::op::values::{midpoint, nudge};

fn with_sign(magnitudes: impl Strategy<Value = f32>) -> impl Strategy<Value = f32> {
    let signed = |(value, is_negative): (f32, bool)| if is_negative { -value } else { value };
    (magnitudes, any::<bool>()).prop_map(signed)
}

/// The codes from zero to the largest finite one, with the ends of each range made likely.
fn codes(format: Format) -> impl Strategy<Value = u32> {
    let one = format.narrow(1.0);
    Offsets(format).prop_map(move |offset| one.saturating_add_signed(offset).min(format.largest()))
}

/// How far such codes lie from that of 1.0. A binary search would shrink them badly, since a
/// rounding fault often shows on every second code only.
#[derive(Debug)]
struct Offsets(Format);

impl Strategy for Offsets {
    type Tree = Tree<i32>;
    type Value = i32;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        const PASSES: &[Pass<i32>] = &[|&offset| {
            let steps = (1..31).rev().map(move |bit| offset - (offset.signum() << bit));
            let nearer = [0, 1, 2, -1, -2].into_iter().chain(steps);
            Box::new(nearer.filter(move |other| other.abs() < offset.abs()))
        }];
        let (format, rng) = (self.0, runner.rng());
        let ends = [0, (1 << format.fraction_bits()) - 1, format.largest()];
        let any = rng.next_u32() % (format.largest() + 1);
        let code = ends.get(rng.next_u32() as usize % 24).unwrap_or(&any);
        Ok(Tree::new(*code as i32 - format.narrow(1.0) as i32, PASSES))
    }
}

/// The finite values that the format holds exactly.
pub fn representable(format: Format) -> impl Strategy<Value = f32> {
    with_sign(codes(format).prop_map(move |code| format.widen(code)))
}

/// The values exactly halfway between two of the format's, and the one at which it overflows.
pub fn ties(format: Format) -> impl Strategy<Value = f32> {
    with_sign(codes(format).prop_map(move |code| midpoint(format, code)))
}

/// Values just off a tie: the next F32 on either side, or one with a single further bit. A cast
/// that rounds twice, or drops low bits before it rounds, takes them for ties.
pub fn neighbours(format: Format) -> impl Strategy<Value = f32> {
    let spare_bits = 22u32.saturating_sub(format.fraction_bits()).max(1);
    let bits = prop_oneof![Just(0), 0..spare_bits];
    let beside = |(tie, bit, is_below): (f32, u32, bool)| {
        nudge(tie, if is_below { -1 << bit } else { 1 << bit })
    };
    (ties(format), bits, any::<bool>()).prop_map(beside)
}

/// Values between zero and the format's smallest normal: its subnormals, their ties, and any other.
pub fn subnormals(format: Format) -> impl Strategy<Value = f32> {
    let count = 1u32 << format.fraction_bits();
    let smallest_normal = format.widen(count).to_bits();
    let halves = move |half: u32| match half % 2 {
        0 => format.widen(half / 2),
        _ => midpoint(format, half / 2),
    };
    with_sign(prop_oneof![
        3 => (1..2 * count).prop_map(halves),
        1 => (1..smallest_normal).prop_map(f32::from_bits),
    ])
}

/// All of the above, with both zeros, both infinities and the ends of F32. It gives no NaN.
pub fn edges(format: Format) -> impl Strategy<Value = f32> {
    let ends = vec![0.0, f32::from_bits(1), f32::MIN_POSITIVE, f32::MAX, f32::INFINITY];
    prop_oneof![
        2 => representable(format),
        4 => ties(format),
        4 => neighbours(format),
        2 => subnormals(format),
        1 => with_sign(prop::sample::select(ends)),
    ]
}
