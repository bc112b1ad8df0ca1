//! The oracle, the generators and the judge, for the Python package.
//!
//! Requests and replies are frames, as in the backend protocol. Metadata `ask` says what is wanted,
//! and a reply with metadata `error` says why it cannot be had. This is no public interface.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use bitexact_api::protocol::{read_frame, write_frame};
use bitexact_api::{BackendError, Container, Info, Offer};
use serde_json::{Value, json};

use crate::case_file::{self, CaseFile};
use crate::cases::Cases;
use crate::judge::{Verdict, judge};
use crate::op::{Class, Level};
use crate::report::{Failure, Report};
use crate::{offer, ops};

type Reply = Result<Container, String>;

/// Answers requests until the input ends.
pub fn answer_requests(input: &mut dyn Read, output: &mut dyn Write) -> io::Result<()> {
    let mut service = Service::default();
    while let Some(request) = read_frame(input, u64::MAX)? {
        let reply = service.reply(&request);
        let refusal = |reason| Container::default().with_text("error", reason);
        write_frame(output, &reply.unwrap_or_else(refusal))?;
    }
    Ok(())
}

#[derive(Default)]
struct Service {
    /// The classes of each op and offer that has been asked about, since making them takes time.
    classes: HashMap<(String, String), Vec<Class>>,
}

fn text<'a>(request: &'a Container, key: &str) -> Result<&'a str, String> {
    request.text(key).ok_or_else(|| format!("expected the metadata {key}"))
}

fn parsed<T: serde::de::DeserializeOwned>(request: &Container, key: &str) -> Result<T, String> {
    serde_json::from_str(text(request, key)?).map_err(|error| format!("{key}: {error}"))
}

fn as_json(value: &Value) -> Container {
    Container::default().with_text("json", value.to_string())
}

impl Service {
    fn reply(&mut self, request: &Container) -> Reply {
        match text(request, "ask")? {
            "signature" => {
                let op = ops::require(text(request, "op")?).map_err(|error| error.0)?;
                Ok(as_json(&op.signature().to_json()))
            }
            "formats" => ops::add_descriptions(text(request, "toml")?).map(|()| as_json(&json!(0))),
            "oracle" => oracle(request),
            "classes" => self.list_classes(request),
            "case" => self.case(request),
            "judge" => verdict(request),
            "report" => Ok(outcomes(&parsed(request, "report")?)),
            other => Err(format!("ask: expected a request of this version, found {other:?}")),
        }
    }

    fn classes(&mut self, request: &Container) -> Result<&[Class], String> {
        let op = ops::require(text(request, "op")?).map_err(|error| error.0)?;
        let key = (op.name().to_owned(), text(request, "offers")?.to_owned());
        if !self.classes.contains_key(&key) {
            let offers: Vec<Value> = parsed(request, "offers")?;
            let info =
                Info::new("", [op.name()]).with_offers(offers.into_iter().map(Offer::from_json));
            let offered = offer::of_backend(&info)?.into_iter();
            let classes = offered.flat_map(|offered| Cases::new(offered).classes()).collect();
            self.classes.insert(key.clone(), classes);
        }
        Ok(&self.classes[&key])
    }

    /// The number of cases in each class that has one inside the offer.
    fn list_classes(&mut self, request: &Container) -> Reply {
        let op = ops::require(text(request, "op")?).map_err(|error| error.0)?.name();
        let level: Level = parsed(request, "level")?;
        let has_a_case = |class: &&Class| {
            let is_quick = class.count(Level::Quick) > 0;
            class.count(level) > 0 && (!is_quick || class.quick_trials(op, 0).next().is_some())
        };
        let classes = self.classes(request)?.iter().filter(has_a_case);
        Ok(as_json(&classes.map(|class| (&class.name, class.count(level))).collect()))
    }

    /// A case file, or an empty reply if there is no case at that index.
    fn case(&mut self, request: &Container) -> Reply {
        let op = ops::require(text(request, "op")?).map_err(|error| error.0)?;
        let name = text(request, "class")?;
        let class = self.classes(request)?.iter().find(|class| class.name == name);
        let class = class.ok_or_else(|| format!("no class is named {name:?}"))?;
        let trial = class.trial(op.name(), parsed(request, "seed")?, parsed(request, "index")?)?;
        let file = trial.map(|trial| case_file::with_answer(&trial, trial.expected(op)));
        Ok(file.unwrap_or_default())
    }
}

fn oracle(request: &Container) -> Reply {
    let case = request.to_case().map_err(|error| error.to_string())?;
    let op = ops::require(&case.op).map_err(|error| error.0)?;
    Ok(match op.oracle(&case) {
        Ok(outputs) => Container::default().with_group("out.", &outputs),
        Err(reason) => Container::default().with_text("rejects", reason.to_string()),
    })
}

/// Judges a case file's `got.*`, or its metadata `refused`. A reply with no `failure` is a pass.
fn verdict(request: &Container) -> Reply {
    let CaseFile { op, mut trial, .. } = CaseFile::from_container(request)?;
    // The caller has made the earlier calls itself.
    trial.before.clear();
    let answer = match request.text("refused") {
        Some(reason) => Err(BackendError::Rejects(reason.to_owned())),
        None => Ok(request.group("got.")),
    };
    let mut needs_more = false;
    let verdict = judge(op, &trial, &mut |case| {
        needs_more |= case.inputs != trial.case.inputs;
        answer.clone()
    });
    match verdict {
        _ if needs_more => Ok(Container::default().with_text("needs_more", "true")),
        Verdict::Passed(_) => Ok(Container::default()),
        Verdict::Failed(failed) => {
            let lines = Failure::alone(op, &failed).lines();
            Ok(Container::default().with_text("failure", lines.join("\n")))
        }
        Verdict::Void(reason) | Verdict::Unsupported(reason) => Err(reason),
    }
}

/// A report as text: the whole, its remarks, and what there is to say about each class.
fn outcomes(report: &Report) -> Container {
    let classes = report.cells().flat_map(|(_, op)| &op.classes).map(|class| {
        let failures = Vec::from_iter(class.failures().flat_map(Failure::lines));
        (&class.class, json!({"failure": failures.join("\n"), "remarks": class.remarks()}))
    });
    let classes: Value = classes.collect();
    as_json(&json!({"text": report.to_terminal(), "remarks": report.remarks(), "classes": classes}))
}
