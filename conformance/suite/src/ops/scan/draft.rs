//! A scan case while it is being generated.

use bitexact_api::{Case, Tensor, f16};
use bitexact_oracle::state::{Layout, Packed, WIDTH};

use super::Scan;
use crate::op::values::to_f16;
use crate::op::{Contract, Draw, Op, Trial, sizes};
use crate::ops::state::packed;

/// Batch, L, H, P and G.
pub(super) type Extents = [usize; 5];

/// The inputs as f32, with `b` and `c` in state order.
pub(super) struct Draft {
    pub(super) layout: Layout,
    pub(super) extents: Extents,
    pub(super) x: Vec<f32>,
    pub(super) dt: Vec<f32>,
    pub(super) a: Vec<f32>,
    pub(super) b: Vec<f32>,
    pub(super) c: Vec<f32>,
    pub(super) d: Vec<f32>,
    pub(super) dt_bias: Vec<f32>,
    pub(super) state: Packed,
    table: Vec<u8>,
}

impl Draft {
    /// All zeros, with a different random permutation for each group. Of the 128! permutations
    /// almost none is its own inverse.
    pub(super) fn zeros(draw: &mut Draw, layout: Layout, extents: Extents) -> Self {
        let [batch, tokens, heads, rows, groups] = extents;
        let mut table: Vec<u8> = (0..groups * WIDTH).map(|index| (index % WIDTH) as u8).collect();
        table.chunks_mut(WIDTH).for_each(|order| draw.shuffle(order));
        Self {
            layout,
            extents,
            x: vec![0.0; batch * tokens * heads * rows],
            dt: vec![0.0; batch * tokens * heads],
            a: vec![0.0; heads],
            b: vec![0.0; batch * tokens * groups * WIDTH],
            c: vec![0.0; batch * tokens * groups * WIDTH],
            d: vec![0.0; heads],
            dt_bias: vec![0.0; heads],
            state: Packed::zeros(batch * heads * rows, layout),
            table,
        }
    }

    pub(super) fn state_rows(&self) -> usize {
        self.state.s8.len()
    }

    pub(super) fn into_case(self) -> Case {
        let [batch, tokens, heads, rows, groups] = self.extents;
        let narrowed = |shape: &[usize], values: &[f32]| {
            Tensor::new(shape, values.iter().map(|&value| to_f16(value)).collect())
        };
        let in_input_order = |values: &[f32]| {
            let mut scattered = vec![f16::ZERO; values.len()];
            for (index, (&value, &place)) in
                values.iter().zip(self.table.iter().cycle()).enumerate()
            {
                scattered[index / WIDTH * WIDTH + usize::from(place)] = to_f16(value);
            }
            Tensor::new(&[batch, tokens, groups, WIDTH], scattered)
        };
        let case = Case::new(Scan.name())
            .with_attr("layout", self.layout.name())
            .with_input("x", narrowed(&[batch, tokens, heads, rows], &self.x))
            .with_input("dt", narrowed(&[batch, tokens, heads], &self.dt))
            .with_input("B", in_input_order(&self.b))
            .with_input("C", in_input_order(&self.c))
            .with_input("D", narrowed(&[heads], &self.d))
            .with_input("A", Tensor::vector(self.a))
            .with_input("dt_bias", Tensor::vector(self.dt_bias))
            .with_input("table", Tensor::new(&[groups, WIDTH], self.table));
        packed::with_state(
            case,
            &packed::to_tensors(self.state, self.layout, &[batch, heads, rows]),
        )
    }

    pub(super) fn under(self, contract: impl Into<Contract>) -> Trial {
        Trial::new(self.into_case(), contract.into())
    }
}

impl From<Draft> for Trial {
    fn from(draft: Draft) -> Self {
        draft.under(Contract::Oracle)
    }
}

/// The geometries of the codec's own random checks.
pub(super) const RANDOM_GEOMETRIES: [Extents; 3] =
    [[2, 17, 8, 19, 2], [1, 9, 6, 3, 3], [2, 5, 4, 1, 1]];

/// Every axis but the tokens across its sizes, with the others small but above 1.
pub(super) fn width_extents(tokens: usize) -> Vec<Extents> {
    let mut extents = vec![[1, tokens, 1, 1, 1]];
    extents.extend(sizes::up_to(4).into_iter().map(|batch| [batch, tokens, 4, 3, 2]));
    extents.extend(sizes::up_to(64).into_iter().map(|rows| [2, tokens, 4, rows, 2]));
    extents.extend(
        sizes::from_one_to(16).into_iter().map(|per_group| [2, tokens, 2 * per_group, 3, 2]),
    );
    extents
        .extend(sizes::from_one_to(4).into_iter().map(|groups| [2, tokens, 2 * groups, 3, groups]));
    extents
}

/// A long sequence with every other axis at 2.
pub(super) fn of_tokens(tokens: usize) -> Extents {
    [2, tokens, 4, 2, 2]
}
