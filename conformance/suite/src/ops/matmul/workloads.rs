//! The benchmark cases: one real layer, for one token and for a prompt.

use bitexact_api::{Attrs, Case, Dtype};
use serde_json::json;

use super::Matmul;
use super::activations::Aim;
use super::setting::Setting;
use crate::op::signature::bare;
use crate::op::{Limits, Op, Workload};

const SHAPES: [(&str, [usize; 3]); 2] =
    [("decode", [1, 4096, 4096]), ("prefill", [64, 4096, 4096])];

pub(super) fn usual(op: Matmul) -> Vec<Workload> {
    let settings = match op {
        Matmul::Described => vec![
            (json!({"format": "ct4_1x128", "dtype": "BF16", "bias": false}), Dtype::BF16),
            (
                json!({"format": "int8_row", "x_format": "int8_row", "dtype": "BF16", "bias": false}),
                Dtype::BF16,
            ),
        ],
        Matmul::Gguf => vec![(json!({"type": "q4_k"}), Dtype::F32)],
    };
    let workloads = |(attrs, dtype): (serde_json::Value, Dtype)| {
        of_setting(op, &attrs.to_string().parse().unwrap_or_default(), dtype)
    };
    settings.into_iter().flat_map(workloads).collect()
}

pub(super) fn of_setting(op: Matmul, attrs: &Attrs, dtype: Dtype) -> Vec<Workload> {
    let Ok(mut setting) = Setting::new(op, attrs, dtype) else { return Vec::new() };
    // With anchors, the same data is exact for kernels that quantise x again and those that do not.
    setting.freedom.requantized.push(32);
    let formats = ["type", "format", "x_format"].map(|attr| attrs.get(attr).map(bare));
    let label = Vec::from_iter(formats.into_iter().flatten()).join("-by-");
    let workload = |(phase, extents): (&str, [usize; 3])| {
        let setting = setting.clone();
        let mut workload = Workload::new(&format!("{label}-{phase}"), move |draw| {
            let extents = setting.fit(extents, &Limits::default());
            let parts = extents.and_then(|extents| setting.exact(extents, Aim::Dense, draw));
            parts.map_or_else(|| Case::new(op.name()), |parts| parts.case())
        });
        workload.setting = Some(attrs.clone());
        workload
    };
    SHAPES.map(workload).into()
}
