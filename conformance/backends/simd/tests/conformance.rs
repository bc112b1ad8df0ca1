//! The whole suite on every instruction set that this processor runs.

use std::process::ExitCode;

use bitexact_api::{Backend, BackendError, Case, Info, Tensors, View};
use bitexact_backend_simd::{Kernels, SimdBackend};
use bitexact_suite::Harness;

/// Answers each case with every instruction set: on one thread with aligned slices, and on several
/// with misaligned ones. They must all agree, so that the oracle need answer only once.
struct EveryWay(Vec<Kernels>);

type Answer = Result<Tensors, BackendError>;

/// Which of two NaNs a dequantiser's product keeps depends on the compiler's order of operands.
fn agree(case: &Case, first: &Answer, second: &Answer) -> bool {
    fn values(answer: &Answer) -> Option<&[f32]> {
        answer.as_ref().ok()?.get("values")?.values()
    }
    let is_same = |(a, b): (&f32, &f32)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    let both = values(first).zip(values(second)).filter(|_| case.op.ends_with(".dequantize"));
    first == second || both.is_some_and(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(is_same))
}

impl Backend for EveryWay {
    fn info(&self) -> Info {
        SimdBackend::default().info()
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        let answer = SimdBackend::default().run(case);
        for kernels in &self.0 {
            for (threads, view) in [(1, None), (3, Some(View::Offset))] {
                let mut case = case.clone();
                case.view = view;
                if !agree(
                    &case,
                    &SimdBackend::new(kernels.with_threads(threads)).run(&case),
                    &answer,
                ) {
                    let set = kernels.instruction_set();
                    return Err(BackendError::Error(format!(
                        "{set} gives another answer, with {threads} threads and the view {view:?}"
                    )));
                }
            }
        }
        answer
    }
}

fn main() -> ExitCode {
    Harness::new().backend(|| EveryWay(Kernels::available())).run()
}
