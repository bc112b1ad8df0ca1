//! Tests of the file commands through the library.

#[allow(unreachable_pub, reason = "the fuzz targets export it")]
mod agree;
mod b93;
mod comparing;
mod folders;
mod gguf;
mod laws;
mod lens;
mod losses;
mod mutation;
mod outputs;
mod patch;
mod pytorch;
mod quantised;
mod safetensors_files;
mod samples;
mod shards;
mod support;
