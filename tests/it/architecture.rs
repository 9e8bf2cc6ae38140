//! Holds the code to the table in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

use crate::support::files_in;

#[test]
fn a_module_imports_only_from_rows_above_it() {
    let rows = include_str!("../../docs/architecture.md").lines().filter(|line| line.starts_with("| `"));
    let rows: Vec<Vec<&str>> =
        rows.map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).collect()).collect();
    let row_of = |module: &str| rows.iter().position(|row| row.contains(&module));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in files_in(&source) {
        let module =
            path.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let text = std::fs::read_to_string(&path).unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = row_of(module).unwrap_or_else(|| panic!("{module} is not in the table"));
        for used in text
            .split("crate::")
            .skip(1)
            .map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
        {
            assert!(used == module || row_of(used).is_some_and(|row| row < own), "{} uses {used}", path.display());
        }
        let owners = [
            ("z3::", &["policy/prover"][..]),
            ("async_openai::", &["model"]),
            ("rmcp::", &["tools/mcp", "frontends/mcp"]),
        ];
        for (library, folders) in owners {
            let may_use = folders.iter().any(|folder| path.starts_with(source.join(folder)));
            assert!(may_use || !text.contains(library), "{} uses {library}", path.display());
        }
    }
}

#[test]
fn the_files_of_a_folder_import_each_other_in_no_circle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let modules = BTreeMap::from_iter(files_in(&source).into_iter().filter_map(|file| {
        let name = file.strip_prefix(&source).unwrap().to_str().unwrap().strip_suffix(".rs")?.trim_end_matches("/mod");
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        (!name.split('/').any(|part| part == "tests")).then(|| (name.to_owned(), code))
    }));
    let mut imports: BTreeMap<String, BTreeSet<(String, String)>> = BTreeMap::new();
    for (module, code) in &modules {
        for path in paths_in(module, code) {
            let used = modules.keys().filter(|known| Path::new(&path).starts_with(known)).max().unwrap_or(module);
            // The import counts in the innermost folder that holds both. There, "" stands for the folder's `mod.rs`.
            let shared = module.split('/').zip(used.split('/')).take_while(|(one, other)| one == other).count();
            let folder = Vec::from_iter(module.split('/').take(shared)).join("/");
            let [from, to] = [module, used].map(|name| name.split('/').nth(shared).unwrap_or("").to_owned());
            imports.entry(folder).or_default().extend((from != to).then_some((from, to)));
        }
    }
    imports.values_mut().for_each(keep_circles);
    imports.retain(|_, circles| !circles.is_empty());
    assert!(imports.is_empty(), "{imports:?}");
}

/// The paths that a module's code names, from the crate's root and with slashes.
fn paths_in(module: &str, code: &str) -> Vec<String> {
    static PATH: std::sync::LazyLock<Regex> =
        std::sync::LazyLock::new(|| Regex::new(r"\b((?:[a-z_0-9]+::)+)(\w+|\{[^;]*\})").unwrap());
    let mut paths = Vec::new();
    for statement in code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<String>().split(';') {
        for found in PATH.captures_iter(statement) {
            let mut start = Vec::from_iter(module.split('/'));
            for part in found[1].split_terminator("::") {
                match part {
                    "crate" => start.clear(),
                    "super" => drop(start.pop()),
                    "self" => {}
                    part => start.push(part),
                }
            }
            let names = found[2].trim_matches(['{', '}']).split(',').map(|name| name.trim().replace("::", "/"));
            paths.extend(names.filter(|name| !name.is_empty()).map(|name| format!("{}/{name}", start.join("/"))));
        }
    }
    paths
}

/// An import from a file that nothing imports, or of one that imports nothing, is part of no circle.
fn keep_circles(imports: &mut BTreeSet<(String, String)>) {
    for _ in 0..imports.len() {
        let (importing, imported): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
        imports.retain(|(from, to)| imported.contains(from) && importing.contains(to));
    }
}
