//! GGUF headers.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    bitexact_files_fuzz::gguf(bytes);
});
