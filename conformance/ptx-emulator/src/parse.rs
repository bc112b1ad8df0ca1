//! PTX text to kernels. A line that is not understood is an error, never skipped.
//!
//! This reads the layout that NVIDIA's compiler writes: one statement a line.

use std::collections::HashMap;

use crate::decode::{Scope, integer};
use crate::kernel::{Action, Kernel, Type};

/// A line's number, and its text without comments and with single spaces.
type Line = (usize, String);

/// Reads a module. The error names the line.
pub(crate) fn module(ptx: &str) -> Result<Vec<Kernel>, String> {
    let tidy = |line: &str| {
        let code = line.split_once("//").map_or(line, |(code, _)| code);
        code.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let lines: Vec<Line> =
        (1..).zip(ptx.lines().map(tidy)).filter(|(_, text)| !text.is_empty()).collect();

    let mut rest = lines.as_slice();
    let versions = [".version 8.0", ".version 9.0"];
    for expected in [&versions[..], &[".target sm_80"], &[".address_size 64"]] {
        let line = next(&mut rest)?;
        if !expected.contains(&line.1.as_str()) {
            return Err(refuse(line, &format!("expected `{}`", expected.join("` or `"))));
        }
    }
    let (mut kernels, mut shared) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let line = next(&mut rest)?;
        match words(line)[..] {
            // The compiler emits `constexpr` values that nothing reads. Their names stay
            // undefined here, so a kernel that did read one would be refused.
            [".global", ".align", _, _, _, "=", value] if value.ends_with(';') => {}
            [".shared", ..] => shared.push(line),
            [".visible", ".entry", name] if name.ends_with('(') => {
                kernels.push(entry(name.trim_end_matches('('), &shared, &mut rest)?);
            }
            _ => return Err(refuse(line, "unknown directive")),
        }
    }
    Ok(kernels)
}

/// Reads a kernel, which may also use the module's `shared` variables.
fn entry(name: &str, shared: &[&Line], rest: &mut &[Line]) -> Result<Kernel, String> {
    let mut scope = Scope::new(name);
    loop {
        let line = next(rest)?;
        match words(line)[..] {
            [".param", ".u64", name] => scope.declare_parameter(name.trim_end_matches(',')),
            [")"] => break,
            _ => return Err(refuse(line, "expected a .u64 parameter")),
        }
    }
    let mut line = next(rest)?;
    if let [".maxntid", threads, "1,", "1"] = words(line)[..] {
        let threads = threads.trim_end_matches(',').parse();
        scope.kernel.max_threads = Some(threads.map_err(|_| refuse(line, "expected a count"))?);
        line = next(rest)?;
    }
    let end = rest.iter().position(|(_, text)| text == "}");
    let Some(end) = end.filter(|_| line.1 == "{") else {
        return Err(refuse(line, "expected a body in braces"));
    };
    let (body, closing) = (&rest[..end], &rest[end]);
    *rest = &rest[end + 1..];

    let labels = labels(body)?;
    for line in shared.iter().copied().chain(body).filter(|line| label(line).is_none()) {
        statement(&mut scope, line, &labels).map_err(|reason| refuse(line, &reason))?;
    }
    let instructions = &scope.kernel.instructions;
    let stops = instructions.last().is_some_and(|last| {
        last.guard.is_none() && matches!(last.action, Action::Return | Action::Branch(_))
    });
    if !stops || labels.values().any(|&target| target == instructions.len()) {
        return Err(refuse(closing, "a thread could run past the last instruction"));
    }
    Ok(scope.kernel)
}

/// The index of the instruction after each label.
fn labels(body: &[Line]) -> Result<HashMap<&str, usize>, String> {
    let (mut labels, mut instructions) = (HashMap::new(), 0);
    for line in body {
        match label(line) {
            Some(name) if labels.insert(name, instructions).is_some() => {
                return Err(refuse(line, "the label is defined twice"));
            }
            Some(_) => {}
            None => instructions += usize::from(!line.1.starts_with('.')),
        }
    }
    Ok(labels)
}

fn label((_, text): &Line) -> Option<&str> {
    let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_$".contains(c));
    text.strip_suffix(':').filter(is_name)
}

fn statement(scope: &mut Scope, line: &Line, labels: &HashMap<&str, usize>) -> Result<(), String> {
    let text = line.1.strip_suffix(';').ok_or("expected one statement, ended by a semicolon")?;
    let count = |text: &str| integer(text).map(|count| count as usize).ok_or("expected a count");
    match text.split(' ').collect::<Vec<_>>()[..] {
        [".pragma", "\"nounroll\""] => {}
        [".reg", ty, names] => {
            let ty = ty.strip_prefix('.').and_then(Type::parse).ok_or("unknown type")?;
            let (prefix, length) = sized(names, '<', '>').ok_or("expected NAME<COUNT>")?;
            scope.declare_registers(prefix, count(length)?, ty);
        }
        [".shared", ".align", alignment, ".b8", array] => {
            let (name, length) = sized(array, '[', ']').ok_or("expected NAME[BYTES]")?;
            scope.declare_shared(name, count(length)?, count(alignment)?)?;
        }
        _ if text.starts_with('.') => return Err("unknown directive".to_owned()),
        _ => scope.add_instruction(line.0, text, labels)?,
    }
    Ok(())
}

fn sized(text: &str, open: char, close: char) -> Option<(&str, &str)> {
    text.strip_suffix(close)?.split_once(open)
}

fn next<'a>(rest: &mut &'a [Line]) -> Result<&'a Line, String> {
    rest.split_off_first().ok_or_else(|| "the PTX ends too early".to_owned())
}

fn words((_, text): &Line) -> Vec<&str> {
    text.split(' ').collect()
}

fn refuse((number, text): &Line, reason: &str) -> String {
    format!("PTX line {number} `{text}`: {reason}")
}
