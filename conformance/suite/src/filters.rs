//! libtest's command line, with any number of filters. libtest-mimic takes only one.

use libtest_mimic::{Arguments, Trial};

/// The options whose value may be the next word.
const WITH_A_VALUE: [&str; 6] =
    ["--test-threads", "--logfile", "--skip", "--color", "--format", "-Z"];

/// Arguments that select each test which any filter does. `words` starts with the program.
pub(crate) fn arguments(mut words: impl Iterator<Item = String>, tests: &[Trial]) -> Arguments {
    let mut options = Vec::from_iter(words.next());
    let mut filters = Vec::new();
    while let Some(word) = words.next() {
        if word == "--" {
            filters.extend(words.by_ref());
        } else if WITH_A_VALUE.contains(&word.as_str()) {
            options.push(word);
            options.extend(words.next());
        } else if word.starts_with('-') {
            options.push(word);
        } else {
            filters.push(word);
        }
    }
    let arguments = Arguments::from_iter(options);
    if filters.len() < 2 {
        return Arguments { filter: filters.pop(), ..arguments };
    }
    // The others are skipped by name, so that they still count as filtered out.
    let with = |filter| Arguments { filter: Some(filter), ..arguments.clone() };
    let each = Vec::from_iter(filters.into_iter().map(with));
    let others = tests.iter().filter(|test| each.iter().all(|one| one.is_filtered_out(test)));
    let skip = others.map(|test| test.name().to_owned()).collect();
    Arguments { skip, exact: true, ..arguments }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_runs_if_any_filter_takes_it_and_no_skip_does() {
        let names = ["a::ties", "a::ties-up", "a::sizes", "b::sizes", "b::1"];
        let tests = names.map(|name| Trial::test(name, || Ok(())));
        let selected = |line: &str| {
            let arguments = arguments(line.split(' ').map(str::to_owned), &tests);
            let kept = tests.iter().filter(|test| !arguments.is_filtered_out(test));
            Vec::from_iter(kept.map(Trial::name))
        };
        assert_eq!(selected("test"), names);
        assert_eq!(selected("test ties"), ["a::ties", "a::ties-up"]);
        assert_eq!(
            selected("test --test-threads 1 up sizes --skip b::"),
            ["a::ties-up", "a::sizes"]
        );
        assert_eq!(selected("test --exact a::ties -- b::sizes sizes"), ["a::ties", "b::sizes"]);
    }
}
