//! What a dequantiser with an offer is sent from a checkpoint's quantised layers.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use bitexact_api::{Backend, BackendError, Case, Dtype, Info, Offer, Tensor, Tensors, bf16};
use bitexact_backend_simd::SimdBackend;
use bitexact_suite::tool::{self, Candidate, Checkpoint, Options, QuantisedLayer};
use serde_json::{Value, json};

/// One INT8 layer of [8, 96], in which every code is 7 and every BF16 scale is 0.5.
struct Sevens;

impl Checkpoint for Sevens {
    fn name(&self) -> String {
        "sevens".into()
    }

    fn tensors(&self) -> Vec<(Dtype, Vec<usize>)> {
        Vec::new()
    }

    fn read(&self, _: usize, _: Range<usize>) -> Result<Tensor, String> {
        Err("there are no plain tensors".into())
    }

    fn layers(&self, _: usize) -> Vec<QuantisedLayer> {
        vec![QuantisedLayer::new("quant.dequantize", "int8_row_bf16".into(), vec![[8, 96]])]
    }

    fn blocks(
        &self,
        _: usize,
        _: usize,
        _: usize,
        shape @ [rows, columns]: [usize; 2],
    ) -> Result<Option<Case>, String> {
        let case = Case::new("quant.dequantize")
            .with_attr("format", "int8_row_bf16")
            .with_attr("shape", shape.to_vec())
            .with_input("codes", Tensor::new(&shape, vec![7i8; rows * columns]))
            .with_input("scales", Tensor::new(&[rows, 1], vec![bf16::from_f32(0.5); rows]));
        Ok((rows <= 8 && columns <= 96).then_some(case))
    }
}

/// `simd` under another offer. It keeps the cases that have the checkpoint's codes.
#[derive(Clone)]
struct Recorder(Offer, Arc<Mutex<Vec<Case>>>);

impl Backend for Recorder {
    fn info(&self) -> Info {
        Info::new("recorder", ["quant.dequantize"]).with_offers([self.0.clone()])
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        if case.inputs["codes"].bytes().starts_with(&[7; 16]) {
            self.1.lock().unwrap().push(case.clone());
        }
        SimdBackend::default().run(case)
    }
}

/// The real cases that an offer gets, and the report's account of them.
fn sent(offer: Offer) -> (Vec<Case>, Value) {
    let recorder = Recorder(offer, Arc::default());
    let cases = Arc::clone(&recorder.1);
    let candidate = Candidate::new("recorder", move || Ok(recorder.clone()));
    let classes = vec!["checkpoint".to_owned()];
    let options = Options { classes, checkpoint: Some(Arc::new(Sevens)), ..Options::default() };
    let report = tool::run(&[candidate], &options, &mut |_| {}).unwrap();
    let cases = cases.lock().unwrap().clone();
    (cases, serde_json::to_value(&report).unwrap()["checkpoint"].take())
}

fn offer(format: &str) -> Offer {
    Offer::new("quant.dequantize").with_attr("format", [format])
}

#[test]
fn real_blocks_are_sent_inside_the_offer() {
    let (cases, coverage) = sent(offer("int8_row").with_max("columns", 64));
    let (codes, scales) = (&cases[0].inputs["codes"], &cases[0].inputs["scales"]);
    assert!(codes.shape()[1] <= 64 && codes.bytes().iter().all(|&code| code == 7));
    assert_eq!(scales.values::<f32>().unwrap()[0], 0.5);
    assert_eq!(coverage["elements_used"], codes.len());
    assert_eq!(coverage["formats_left_out"], Value::Null);
}

#[test]
fn a_format_of_which_no_block_can_be_sent_is_named() {
    for offer in [offer("int8_1x32"), offer("int8_row").with_min("columns", 128)] {
        let (cases, coverage) = sent(offer);
        assert_eq!((cases.len(), &coverage["elements_used"]), (0, &json!(0)));
        assert_eq!(coverage["formats_left_out"], json!(["int8_row_bf16"]));
    }
}
