//! Imports go one way: between folders as listed here, and never in a circle between files.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use regex::Regex;

/// Each folder of `src/`, and the folders that it may import from. Any may import the single files
/// beside them, which import no folder.
const FLOW: [(&str, &str); 10] = [
    ("tokenize", ""),
    ("observe", "tokenize"),
    ("proxy", "observe"),
    ("sim", ""),
    ("engine", "sim observe tokenize"),
    ("metrics", "engine observe"),
    ("export", "metrics engine observe"),
    ("admin", "export metrics engine observe"),
    (
        "tools",
        "admin export metrics sim engine proxy observe tokenize",
    ),
    (
        "app",
        "tools admin export metrics sim engine proxy observe tokenize",
    ),
];

/// For each module, such as `crate::app::cli`, the modules that define what it uses.
type Graph = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Module {
    /// The path behind each name that a `use` brings in.
    names: BTreeMap<String, String>,
    /// What it imports for itself, and the paths in its code. A re-export alone is no use.
    uses: BTreeSet<String>,
}

/// Leaves out comments, strings and unit tests.
fn parse(source: &str, [inert, import, path]: &[Regex; 3]) -> Module {
    let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = inert.replace_all(source, " ");
    let mut module = Module::default();
    for found in import.captures_iter(&code) {
        for import in flatten(&found[2]) {
            let (path, alias) = import.split_once(" as ").unwrap_or((&import, ""));
            let path = path.trim_end_matches("::self");
            let name = [alias, path.rsplit("::").next().unwrap()]
                .into_iter()
                .find(|it| !it.is_empty());
            module.names.insert(name.unwrap().into(), path.into());
            if found.get(1).is_none() || path.ends_with('*') {
                module.uses.insert(path.into());
            }
        }
    }
    let code = import.replace_all(&code, " ");
    let paths = path.find_iter(&code).map(|path| path.as_str().to_owned());
    module
        .uses
        .extend(paths.filter(|it| it.contains("::") || module.names.contains_key(it)));
    module
}

/// `a::{b, c::{d}}` is `a::b` and `a::c::d`.
fn flatten(tree: &str) -> Vec<String> {
    let (mut paths, mut prefixes) = (Vec::new(), Vec::new());
    for part in format!("{tree},").split_inclusive(['{', '}', ',']) {
        let (text, mark) = part.split_at(part.len() - 1);
        match (text.trim(), mark) {
            (prefix, "{") => prefixes.push(prefix.to_owned()),
            ("", _) => {}
            (last, _) => paths.push(prefixes.concat() + last),
        }
        if mark == "}" {
            prefixes.pop();
        }
    }
    paths
}

/// Follows re-exports to the module that `path` names or that defines it, and says if it names an item.
fn resolve(modules: &BTreeMap<String, Module>, from: &str, path: &str) -> Option<(String, bool)> {
    let mut at = from.to_owned();
    for (position, segment) in path.split("::").enumerate() {
        let child = format!("{at}::{segment}");
        let imported = modules[&at].names.get(segment).filter(|_| segment != "*");
        at = match (segment, imported) {
            ("crate", _) => "crate".into(),
            ("self", _) => at,
            ("super", _) => at.rsplit_once("::")?.0.into(),
            _ if modules.contains_key(&child) => child,
            // As in `use anyhow::anyhow`, a crate may share its name with its item.
            (_, Some(target)) if target.split("::").next() != Some(segment) => {
                match resolve(modules, &at, target)? {
                    (module, false) => module,
                    item => return Some(item),
                }
            }
            _ => return (position > 0).then_some((at, true)),
        };
    }
    Some((at, false))
}

fn graph(sources: &[(String, String)]) -> Graph {
    let patterns = [
        r##"//[^\n]*|(?s:\bb?r#".*?"#|\bb?r"[^"]*"|'(\\.|[^\\'])'|"(\\.|[^\\"])*")"##,
        r"(pub(?:\([^)]*\))?\s+)?\buse\s+([^;<]+);",
        r"\w+(::\w+)*",
    ];
    let patterns = patterns.map(|pattern| Regex::new(pattern).unwrap());
    let modules = sources
        .iter()
        .map(|(name, source)| (name.clone(), parse(source, &patterns)));
    let modules: BTreeMap<_, _> = modules.collect();
    let imports = |(name, module): (&String, &Module)| {
        let found = module
            .uses
            .iter()
            .filter_map(|it| resolve(&modules, name, it));
        let others = found.filter(|(other, is_item)| *is_item && other != name);
        (name.clone(), others.map(|(other, _)| other).collect())
    };
    modules.iter().map(imports).collect()
}

fn read(folder: &Path, module: &str, sources: &mut Vec<(String, String)>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = match path.file_stem().unwrap().to_str().unwrap() {
            "main" | "build" | "tests" => continue,
            "lib" | "mod" => module.to_owned(),
            stem => format!("{module}::{stem}"),
        };
        if path.is_dir() {
            read(&path, &name, sources);
        } else if path.extension().is_some_and(|it| it == "rs") {
            sources.push((name, fs::read_to_string(path).unwrap()));
        }
    }
}

fn ours() -> Graph {
    let mut sources = Vec::new();
    read(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        "crate",
        &mut sources,
    );
    graph(&sources)
}

/// The shortest cycle through each module that is on one.
fn cycles(graph: &Graph) -> BTreeSet<String> {
    let through = |start: &String| {
        let (mut paths, mut seen) = (VecDeque::from([vec![start.clone()]]), BTreeSet::new());
        while let Some(mut path) = paths.pop_front() {
            let next = &graph[path.last()?];
            if next.contains(start) {
                let first = (0..path.len()).min_by_key(|&index| &path[index])?;
                path.rotate_left(first);
                return Some(format!("{} → {}", path.join(" → "), path[0]).replace("crate::", ""));
            }
            let unseen = next.iter().filter(|&module| seen.insert(module));
            paths.extend(unseen.map(|module| [&path[..], std::slice::from_ref(module)].concat()));
        }
        None
    };
    graph.keys().filter_map(through).collect()
}

fn against_the_flow(graph: &Graph) -> Vec<String> {
    let folder = |module: &str| {
        FLOW.iter()
            .find(|it| module.split("::").nth(1) == Some(it.0))
    };
    let imports = graph
        .iter()
        .flat_map(|(from, to)| to.iter().map(move |to| (from, to)));
    let wrong = imports.filter(|(from, to)| match (folder(from), folder(to)) {
        (Some((own, allowed)), Some((other, _))) => {
            own != other && !allowed.split(' ').any(|it| it == *other)
        }
        (None, Some(_)) => true,
        // A new folder must be given its place.
        (_, None) => to.matches("::").count() > 1,
    });
    wrong
        .map(|(from, to)| format!("{from} imports {to}"))
        .collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let cycles = cycles(&ours());
    assert!(
        cycles.is_empty(),
        "move what they share into a file of its own: {cycles:#?}"
    );
}

#[test]
fn no_import_goes_against_the_flow_of_folders() {
    let graph = ours();
    assert!(graph["crate::app::sidecar"].contains("crate::tokenize::pool"));
    let wrong = against_the_flow(&graph);
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn an_import_is_found_however_it_is_written() {
    for (code, imports) in [
        ("use crate::{app::{self, Thing as Other}};", true),
        ("use crate::app; fn f(_: app::Thing) {}", true),
        (
            "fn f() { let _ = '\"'; super::app::Thing::new(\"\"); }",
            true,
        ),
        ("use crate::app::inner::*;", true),
        (
            "// crate::app::Thing\nconst A: &str = \"crate::app::Thing\";",
            false,
        ),
    ] {
        let sources = [
            ("crate", "mod app; mod observe;"),
            ("crate::app", "pub mod inner; pub use inner::Thing;"),
            (
                "crate::app::inner",
                "pub struct Thing(crate::observe::Part);",
            ),
            ("crate::observe", code),
        ];
        let graph = graph(&sources.map(|(name, source)| (name.into(), source.into())));
        let expected = imports.then_some("app::inner → observe → app::inner".to_owned());
        assert_eq!(cycles(&graph), expected.into_iter().collect(), "{code}");
        assert_eq!(
            against_the_flow(&graph).len(),
            usize::from(imports),
            "{code}"
        );
    }
}
