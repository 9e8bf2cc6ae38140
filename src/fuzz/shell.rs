//! A shell line. One that raises no doubt lists commands that split to themselves, hides none that follows it, and
//! lists the same commands inside a substitution or `bash -c`.

use std::path::Path;

use super::{CHECKS, values};
use crate::tools::shell::limits::MAX_COMMANDS;
use crate::tools::shell::{Command, Line, split};

fn read(source: &str) -> Option<Line> {
    let line = split(source, Path::new("/w"), &|path| path.ends_with("sub"));
    assert!(line.commands.len().max(line.redirects.len()) <= MAX_COMMANDS);
    assert!(line.redirects.iter().all(|redirect| redirect.path.is_absolute()));
    line.doubts.is_empty().then_some(line)
}

pub fn check(input: &[u8]) {
    let Ok(source) = str::from_utf8(input) else { return };
    let Some(line) = read(source) else { return };
    // The program `time` keeps its plain name for rules to match, though at the start of a line that is a keyword.
    for command in line.commands.iter().filter(|command| !command.text.starts_with("time ")).take(8) {
        let is_literal = command.words.iter().all(Option::is_some);
        let Some(again) = read(&command.text) else { continue };
        let same = again.commands.iter().find(|other| other.text == command.text);
        assert!(same.is_some_and(|same| !is_literal || same.words == command.words), "{command:?} gives {again:?}");
    }
    let quoted = source.replace('\'', r"'\''");
    for (longer, skipped) in [
        (format!("{source}\n\nlast"), 0),
        (format!("last $( {source}\n\n)"), 0),
        (format!("bash -c -- '{quoted}'; last"), 1),
    ] {
        let Some(longer) = read(&longer) else { continue };
        let (last, before) = longer.commands[skipped..].split_last().unwrap();
        assert_eq!((before.len(), last.words[0].as_deref()), (line.commands.len(), Some("last")));
        before.iter().zip(&line.commands).for_each(|(within, alone)| assert_covers(within, alone));
    }
}

/// A further command might remove a folder and so make a `cd` fail, which can only add to the possible folders.
fn assert_covers(within: &Command, alone: &Command) {
    assert_eq!(within, &Command { folders: within.folders.clone(), ..alone.clone() });
    let keeps_all = |folders: &Vec<_>| alone.folders.iter().flatten().all(|folder| folders.contains(folder));
    assert!(within.folders.iter().all(keeps_all), "{within:?} lacks a folder of {alone:?}");
}

pub fn seeds() -> Vec<String> {
    // The first string on a line of the tests, where Rust spells it as JSON does.
    let first = |line: &str| serde_json::Deserializer::from_str(&line[line.find('"')?..]).into_iter().next()?.ok();
    let commands = values(CHECKS).filter_map(|case| Some(case["args"]["command"].as_str()?.to_owned()));
    include_str!("../tools/shell/tests.rs").lines().filter_map(first).chain(commands).collect()
}
