//! The backend protocol, version 1: length-prefixed safetensors frames on standard input and output.
//!
//! [`serve`] turns any [`Backend`] into a program for `bitexact run --exec`.

use std::io::{self, BufWriter, Read, Write};
use std::time::Duration;

use serde_json::Value;

use crate::{Backend, BackendError, Container, FormatError, Info, Offer, Tensors};

/// Answers requests on standard input and output until the input is closed.
pub fn serve(backend: &mut dyn Backend) -> io::Result<()> {
    let mut input = io::stdin().lock();
    let mut output = BufWriter::new(io::stdout().lock());
    write_frame(&mut output, &greeting(&backend.info()))?;
    while let Some(request) = read_frame(&mut input, u64::MAX)? {
        let case = request.to_case().map_err(|error| BackendError::Error(error.to_string()));
        write_frame(&mut output, &reply(case.and_then(|case| backend.run_timed(&case))))?;
    }
    Ok(())
}

/// Writes one frame and flushes it.
#[doc(hidden)]
pub fn write_frame(output: &mut dyn Write, frame: &Container) -> io::Result<()> {
    frame.write_with_length(output)?;
    output.flush()
}

/// Reads one frame of at most `limit` bytes, or `None` if the stream ends between frames.
#[doc(hidden)]
pub fn read_frame(input: &mut dyn Read, limit: u64) -> io::Result<Option<Container>> {
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    let mut prefix = Vec::new();
    if input.take(8).read_to_end(&mut prefix)? == 0 {
        return Ok(None);
    }
    let number = |bytes: &[u8]| bytes.first_chunk().copied().map(u64::from_le_bytes);
    let not_a_frame = |start: &[u8]| {
        let claim = number(start).map(|length| format!(", which as a length is {length}"));
        let found = format!("\"{}\"{}", start.escape_ascii(), claim.unwrap_or_default());
        invalid(format!("expected a frame, found the bytes {found}"))
    };
    let plausible = number(&prefix).filter(|length| (10..=limit).contains(length));
    let length = plausible.ok_or_else(|| not_a_frame(&prefix))?;

    // A stray newline shifts a length into a plausible one. Looking at the start of the header
    // catches that at once, where waiting for the rest of the frame would hang.
    let mut bytes = Vec::with_capacity(length.min(1 << 26) as usize);
    input.take(9).read_to_end(&mut bytes)?;
    let header_fits = number(&bytes).is_some_and(|header| header <= length - 8);
    if !header_fits || !bytes.get(8).is_some_and(|byte| *byte == b'{' || byte.is_ascii_whitespace())
    {
        return Err(not_a_frame(&[prefix, bytes].concat()));
    }
    // The buffer grows as bytes arrive, so that a false length costs no memory.
    input.take(length - 9).read_to_end(&mut bytes)?;
    if (bytes.len() as u64) < length {
        return Err(invalid(format!("expected a frame of {length} bytes, found {}", bytes.len())));
    }
    Container::from_bytes(&bytes).map(Some).map_err(|error| invalid(error.to_string()))
}

fn greeting(info: &Info) -> Container {
    let offers: Value = info.offers.iter().map(|offer| offer.as_json().clone()).collect();
    let offers = (!info.offers.is_empty()).then(|| offers.to_string());
    let optional = [
        ("offers", offers.as_deref()),
        ("version", info.version.as_deref()),
        ("device", info.device.as_deref()),
        ("validates", info.validates.then_some("true")),
        ("emulated", info.emulated.then_some("true")),
    ];
    let frame = Container::default()
        .with_text("protocol", "1")
        .with_text("name", &info.name)
        .with_text("ops", serde_json::json!(info.ops).to_string());
    let present = optional.into_iter().filter_map(|(key, value)| Some((key, value?)));
    present.fold(frame, |frame, (key, value)| frame.with_text(key, value))
}

/// Reads a backend's first frame.
#[doc(hidden)]
pub fn parse_greeting(frame: &Container) -> Result<Info, FormatError> {
    let refuse = |key, expected| FormatError::metadata(key, expected, frame.text(key));
    if frame.text("protocol") != Some("1") {
        return Err(refuse("protocol", "\"1\""));
    }
    let name = frame.text("name").ok_or_else(|| refuse("name", "the backend's name"))?;
    let ops = frame.text("ops").and_then(|text| serde_json::from_str::<Vec<String>>(text).ok());
    let offers = serde_json::from_str::<Vec<Value>>(frame.text("offers").unwrap_or("[]"))
        .map_err(|_| refuse("offers", "a JSON list of offers"))?;
    // Languages differ in how they print a boolean, and a misread `emulated` would hide a label.
    let flag = |key| match frame.text(key).map(str::to_lowercase).as_deref() {
        Some("true" | "1") => Ok(true),
        Some("false" | "0" | "") | None => Ok(false),
        Some(_) => Err(refuse(key, "\"true\" or \"false\"")),
    };
    Ok(Info {
        name: name.to_owned(),
        ops: ops.ok_or_else(|| refuse("ops", "a JSON list of op names"))?,
        version: frame.text("version").map(str::to_owned),
        device: frame.text("device").map(str::to_owned),
        validates: flag("validates")?,
        emulated: flag("emulated")?,
        offers: offers.into_iter().map(Offer::from_json).collect(),
    })
}

fn reply(answer: Result<(Tensors, Duration), BackendError>) -> Container {
    let frame = Container::default();
    match answer {
        Ok((outputs, time)) => {
            frame.with_group("out.", &outputs).with_text("nanos", time.as_nanos().to_string())
        }
        Err(BackendError::Rejects(reason)) => frame.with_text("rejects", reason),
        Err(BackendError::Unsupported(reason)) => frame.with_text("unsupported", reason),
        Err(failure) => frame.with_text("error", failure.to_string()),
    }
}

/// Reads a reply: the outputs, and the kernel's own time if the backend gave one.
#[doc(hidden)]
pub fn parse_reply(frame: &Container) -> Result<(Tensors, Option<Duration>), BackendError> {
    if let Some(reason) = frame.text("error") {
        return Err(BackendError::Error(reason.to_owned()));
    }
    if let Some(reason) = frame.text("rejects") {
        return Err(BackendError::Rejects(reason.to_owned()));
    }
    if let Some(reason) = frame.text("unsupported") {
        return Err(BackendError::Unsupported(reason.to_owned()));
    }
    let nanos = frame.text("nanos").and_then(|text| text.parse::<f64>().ok());
    Ok((frame.group("out."), nanos.and_then(|nanos| Duration::try_from_secs_f64(nanos / 1e9).ok())))
}
