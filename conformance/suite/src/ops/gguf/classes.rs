//! The classes and workloads whose shapes depend on the size of a type's block.

use bitexact_api::Case;
use bitexact_oracle::gguf::Type;

use super::{USUAL_TYPES, stored_type};
use crate::op::{Class, Op, Workload, sizes};
use crate::ops::formats::settings::{Fill, Settings};

fn block_values(case: &Case) -> usize {
    stored_type(case).map_or(1, Type::block_values)
}

/// One case for each setting, with enough blocks to try every place in a block.
pub(super) fn aimed<S: Copy + Send + Sync + 'static>(
    name: &str,
    settings: impl Iterator<Item = (Case, S)>,
    fill: impl Fill<S>,
) -> Class {
    Class::each(name, settings, move |draw, (case, setting)| {
        let count = if block_values(case) == 256 { 96 } else { 192 };
        fill(draw, case.clone(), *setting, &[count])
    })
}

/// The `sizes` class: counts of blocks, counts of rows, and other ranks.
pub(super) fn sizes<S: Copy + Send + Sync + 'static>(
    settings: &Settings<S>,
    fill: impl Fill<S>,
) -> Class {
    let all = Vec::from_iter(settings.iter());
    let mut shapes = vec![vec![2, 3, 5], vec![2, 0, 3], vec![3, 0], vec![2, 1, 3, 2]];
    shapes.extend([1, 3, 17, 33, 129].map(|rows| vec![rows, 3]));
    let mut items = sizes::cross(&all, &shapes);
    for block in [32, 64, 256] {
        let alike = Vec::from_iter(settings.iter().filter(|(case, _)| block_values(case) == block));
        if !alike.is_empty() {
            let counts = sizes::shared_among(&alike, sizes::ELEMENTS / block);
            items.extend(counts.into_iter().map(|(setting, count)| (setting, vec![count])));
        }
    }
    Class::each("sizes", items, move |draw, ((case, setting), shape)| {
        fill(draw, case.clone(), *setting, shape)
    })
}

/// The usual matrices for Q8_0, and the middle one for each other type.
pub(super) fn workloads<S: Copy + Send + Sync + 'static>(
    op: &dyn Op,
    settings: impl Iterator<Item = (Type, S)>,
    with_attrs: fn(Case) -> Case,
    fill: impl Fill<S>,
) -> Vec<Workload> {
    let mut workloads = Vec::new();
    for (stored, setting) in settings {
        let case = with_attrs(Case::new(op.name()).with_attr("type", stored.name()));
        let offered = (!USUAL_TYPES.contains(&stored)).then(|| case.attrs.clone());
        let matrices = Workload::matrices(move |draw, shape| {
            fill(draw, case.clone(), setting, &[shape[0], shape[1] / stored.block_values()])
        });
        for (size, workload) in matrices.into_iter().enumerate() {
            if stored == Type::Q8_0 || size == 1 {
                let name = format!("{}-{}", stored.name(), workload.name);
                workloads.push(Workload { name, setting: offered.clone(), ..workload });
            }
        }
    }
    workloads
}
