//! An external backend for `cast.f32_to_bf16` that can act in every way that it should not.
//!
//! It writes its frames by hand, unsorted and unaligned, so it shares no encoder with the suite.

use std::io::{self, Write};
use std::path::Path;
use std::process::{self, Command, ExitCode};
use std::time::Duration;
use std::{env, fs, thread};

use bitexact_api::protocol::read_frame;
use bitexact_api::{Tensor, bf16};
use serde_json::{Value, json};

/// A name that is markup in every form of the report.
pub(crate) const HOSTILE_NAME: &str = "<script>alert(1)</script>|*b*\u{1b}[31m&\u{0}";

fn write_raw(bytes: &[u8]) {
    io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()).unwrap();
}

fn send(header: &Value, data: &[u8]) {
    let header = header.to_string();
    let lengths =
        [8 + header.len() + data.len(), header.len()].map(|length| (length as u64).to_le_bytes());
    write_raw(&[lengths.as_flattened(), header.as_bytes(), data].concat());
}

fn hang() {
    thread::sleep(Duration::from_secs(60));
}

/// Hangs together with a child of its own, after leaving both process ids in a file.
fn hang_with_child() {
    let mut child =
        Command::new(env::current_exe().unwrap()).args(["--act", "silent"]).spawn().unwrap();
    fs::write("pids.tmp", format!("{} {}", process::id(), child.id()))
        .and_then(|()| fs::rename("pids.tmp", "pids"))
        .unwrap();
    child.wait().unwrap();
}

fn misbehave(act: &str) {
    match act {
        "crashes" => {
            eprintln!("index 33 is out of range");
            process::abort();
        }
        "hangs" => hang_with_child(),
        "waits" => {
            fs::write("waiting", "").unwrap();
            while !Path::new("go").exists() {
                thread::sleep(Duration::from_millis(10));
            }
        }
        "prints" => write_raw(b"debug: launching\n"),
        "prints-newline" => write_raw(b"\n"),
        "absurd-length" => write_raw(&(1u64 << 60).to_le_bytes()),
        _ => {}
    }
}

fn greeting(act: &str) -> Value {
    let mut greeting =
        json!({"protocol": "1", "name": "mine", "ops": r#"["cast.f32_to_bf16", "not.an.op"]"#});
    let offers = |limits: Value| json!([{"op": "cast.f32_to_bf16", "limits": limits}]).to_string();
    let (key, value) = match act {
        "hostile" => ("name", HOSTILE_NAME.to_owned()),
        "future" => ("protocol", "2".to_owned()),
        "other-device" => ("device", "another".to_owned()),
        "emulated" => ("emulated", "True".to_owned()),
        "half-emulated" => ("emulated", "partly".to_owned()),
        "limited" => (
            "offers",
            offers(
                json!({"rank": [2], "multiple": {"columns": 128}, "max": {"elements": 1 << 16}}),
            ),
        ),
        "bad-offer" => ("offers", offers(json!({"multiple": {"colums": 128}}))),
        // The large shapes take seconds, and most acts have nothing to do with them.
        "truncates" | "crashes" | "prints" | "prints-newline" | "absurd-length" | "right"
        | "misnames" | "wrong-dtype" | "errs" => {
            ("offers", offers(json!({"max": {"elements": (1 << 17) + 1}})))
        }
        _ => return greeting,
    };
    greeting[key] = value.into();
    greeting
}

/// The first input that had the same key, which may be this one.
fn cached(cache: &mut Vec<Tensor>, act: &str, x: &Tensor) -> Tensor {
    let key = |x: &Tensor| {
        let start = if act == "caches-by-start" { x.bytes().len().min(64) } else { 0 };
        (x.shape().to_vec(), x.bytes()[..start].to_vec())
    };
    cache.push(x.clone());
    cache.iter().find(|old| key(old) == key(x)).unwrap().clone()
}

pub(crate) fn serve(act: &str) -> ExitCode {
    match act {
        "silent" => hang(),
        "exits" => {
            eprintln!("No module named torch");
            return ExitCode::FAILURE;
        }
        _ => {}
    }
    send(&json!({"__metadata__": greeting(act)}), &[]);

    let mut cache = Vec::new();
    while let Some(request) = read_frame(&mut io::stdin().lock(), u64::MAX).unwrap() {
        assert!(
            request.text("attrs").is_some()
                && request.tensors.iter().all(|(name, _)| name == "in.x")
        );
        let x = &request.tensors["in.x"];
        let x = &if act.starts_with("caches") { cached(&mut cache, act, x) } else { x.clone() };
        if act == "limited" {
            assert!(matches!(*x.shape(), [_, columns] if columns % 128 == 0));
        }
        if x.len() == 4097 {
            misbehave(act);
        }
        let truncates = ["truncates", "hostile"].contains(&act);
        let cast = |&value: &f32| {
            if truncates && !value.is_nan() {
                (value.to_bits() >> 16) as u16
            } else {
                bf16::from_f32(value).to_bits()
            }
        };
        let data: Vec<u8> =
            x.values::<f32>().unwrap().iter().map(cast).flat_map(u16::to_le_bytes).collect();
        let y = |dtype: &str| json!({"shape": x.shape(), "data_offsets": [0, data.len()], "dtype": dtype});
        match act {
            "declines" => send(&json!({"__metadata__": {"unsupported": "not today"}}), &[]),
            "empty-only" if !x.is_empty() => {
                send(&json!({"__metadata__": {"unsupported": "not empty"}}), &[])
            }
            "small-only" if x.len() > 5000 => {
                send(&json!({"__metadata__": {"unsupported": "too large"}}), &[])
            }
            "errs-when-long" if x.len() > 5000 => {
                send(&json!({"__metadata__": {"error": "too long"}}), &[])
            }
            "errs" => send(&json!({"__metadata__": {"error": "out of memory"}}), &[]),
            "misnames" => send(&json!({"out.z": y("BF16")}), &data),
            "wrong-dtype" => send(&json!({"out.y": y("U16")}), &data),
            _ => send(&json!({"out.y": y("BF16"), "__metadata__": null}), &data),
        }
    }
    if act == "aborts-on-exit" {
        process::abort();
    }
    ExitCode::SUCCESS
}
