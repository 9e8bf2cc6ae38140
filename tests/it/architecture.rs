//! Holds the code to the table in `docs/architecture.md`.

use std::path::Path;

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
