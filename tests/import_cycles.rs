//! No source file of the listed crates imports, directly or through others, a file that imports it.
//!
//! A `use` or a qualified path counts as an import of the file that defines the item, whatever re-exports lie between.
//! A `mod` declaration is not an import, and test code is left out. Method calls are not seen, because that would
//! take type inference.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, ItemMod, ItemUse, UseTree};

/// The source folders to check, from the root of the repository.
const CRATES: &[&str] =
    &["hub/scheduler/src", "hub/cel/src", "hub/src", "agent/rules/src", "agent/labels/src", "agent/src", "console/src"];

/// The names in a path such as `crate::index::Fleet`.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    file: String,
    /// The path behind each name that a `use` brings into scope.
    imports: BTreeMap<String, Segments>,
    /// Every imported or qualified path, as it is written.
    paths: BTreeSet<Segments>,
}

/// The modules of one crate, by their path from its root.
type Modules = BTreeMap<Segments, Module>;

/// Walks a crate's syntax from `lib.rs` down, and records each module.
struct Collector<'a> {
    folder: &'a Path,
    current: Segments,
    modules: Modules,
}

impl Collector<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn read_file(&mut self, file: String) {
        let path = self.folder.join(&file);
        let source = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let syntax = syn::parse_file(&source).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        self.module().file = file;
        self.visit_file(&syntax);
    }

    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => return group.items.iter().for_each(|item| self.add_use(path.clone(), item)),
            UseTree::Glob(_) => {
                self.module().paths.insert(path);
                return;
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if name != "self" {
            path.push(name.to_string());
        }
        let name_in_scope = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.module().imports.insert(name_in_scope, path.clone());
        self.module().paths.insert(path);
    }

    fn add_qualified_path(&mut self, path: Segments) {
        if path.len() > 1 {
            self.module().paths.insert(path);
        }
    }

    /// A macro's arguments are not parsed, so this looks for names that are joined by `::`.
    fn scan_macro_arguments(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            let continues_path = colons == 2 && matches!(token, TokenTree::Ident(_));
            if !continues_path {
                self.add_qualified_path(std::mem::take(&mut path));
            }
            colons = 0;
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.scan_macro_arguments(group.stream()),
                _ => {}
            }
        }
        self.add_qualified_path(path);
    }
}

impl Visit<'_> for Collector<'_> {
    fn visit_item(&mut self, item: &Item) {
        let attributes: &[Attribute] = match item {
            Item::Const(item) => &item.attrs,
            Item::Fn(item) => &item.attrs,
            Item::Impl(item) => &item.attrs,
            Item::Mod(item) => &item.attrs,
            Item::Struct(item) => &item.attrs,
            Item::Use(item) => &item.attrs,
            _ => &[],
        };
        if !is_test_only(attributes) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_test_only(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        let parent_file = self.module().file.clone();
        self.current.push(item.ident.to_string());
        let stem = self.current.join("/");
        if item.content.is_some() {
            self.module().file = parent_file;
            visit::visit_item_mod(self, item);
        } else if self.folder.join(&stem).join("mod.rs").exists() {
            self.read_file(format!("{stem}/mod.rs"));
        } else {
            self.read_file(format!("{stem}.rs"));
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Segments::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_qualified_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan_macro_arguments(call.tokens.clone());
    }

    /// The path in `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|condition| condition.parse_args::<syn::Ident>().is_ok_and(|name| name == "test"))
}

/// The module that defines what `path` names, as seen from the module `from`. For an item of another crate, that is
/// the last module on the way to it.
fn defining_module(modules: &Modules, from: &[String], path: &[String]) -> Segments {
    let Some((first, rest)) = path.split_first() else { return from.to_vec() };
    match first.as_str() {
        "crate" => return defining_module(modules, &[], rest),
        "super" => return defining_module(modules, &from[..from.len() - 1], rest),
        "self" => return defining_module(modules, from, rest),
        _ => {}
    }
    let child = [from, &path[..1]].concat();
    let is_child = modules.contains_key(&child);
    match modules[from].imports.get(first) {
        // After `pub use run::run`, the name is the module inside a path and the function at its end.
        Some(target) if rest.is_empty() || (!is_child && target[0] != *first) => {
            if target[..] == path[..] {
                return from.to_vec();
            }
            defining_module(modules, from, &[target, rest].concat())
        }
        _ if is_child => defining_module(modules, &child, rest),
        _ => from.to_vec(),
    }
}

/// For each file of the crate in `folder`, the other files that it imports.
fn import_graph(folder: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let mut collector = Collector { folder, current: Segments::new(), modules: Modules::new() };
    collector.read_file("lib.rs".into());
    let modules = collector.modules;
    let mut graph = BTreeMap::<String, BTreeSet<String>>::new();
    for (name, module) in &modules {
        let files = module.paths.iter().map(|path| &modules[&defining_module(&modules, name, path)].file);
        graph.entry(module.file.clone()).or_default().extend(files.filter(|file| **file != module.file).cloned());
    }
    graph
}

/// The files on the shortest way from `start` back to itself.
fn shortest_cycle<'a>(graph: &'a BTreeMap<String, BTreeSet<String>>, start: &'a str) -> Option<Vec<&'a str>> {
    let mut seen = BTreeSet::new();
    let mut routes = VecDeque::from([vec![start]]);
    while let Some(route) = routes.pop_front() {
        for next in &graph[route[route.len() - 1]] {
            if next == start {
                return Some(route);
            }
            if seen.insert(next) {
                routes.push_back([&route[..], &[next.as_str()]].concat());
            }
        }
    }
    None
}

/// The shortest cycle through each file that is in one, as in `a.rs -> b.rs -> a.rs`.
fn import_cycles(folder: &Path) -> Vec<String> {
    let graph = import_graph(folder);
    let mut cycles = BTreeSet::new();
    for mut files in graph.keys().filter_map(|file| shortest_cycle(&graph, file)) {
        // Starting at the first file by name lists each cycle once.
        let first = (0..files.len()).min_by_key(|&position| files[position]).unwrap();
        files.rotate_left(first);
        cycles.insert(format!("{} -> {}", files.join(" -> "), files[0]));
    }
    cycles.into_iter().collect()
}

#[test]
fn no_module_is_in_an_import_cycle() {
    let cycles = CRATES.iter().flat_map(|folder| {
        import_cycles(&Path::new(crate::harness::ROOT).join(folder))
            .into_iter()
            .map(move |cycle| format!("{folder}: {cycle}"))
    });
    let cycles = Vec::from_iter(cycles).join("\n");
    assert!(cycles.is_empty(), "move what the files of each cycle share into a file of its own:\n{cycles}");
}

#[test]
fn a_cycle_is_found_however_the_import_is_written() {
    let files = [
        ("lib.rs", "mod a; mod b; pub use a::A; pub use b::run;"),
        ("a.rs", "use crate::b::inner::Inner; pub struct A(Inner);"),
        ("b/mod.rs", "pub mod inner; mod run; pub use self::inner::Inner; pub use run::run; pub struct B;"),
        ("b/run.rs", "pub fn run(_: super::Inner) {}"),
    ];
    let through_a = ["a.rs -> b/inner.rs -> a.rs"];
    let through_parent = ["b/inner.rs -> b/mod.rs -> b/inner.rs", "b/inner.rs -> b/mod.rs -> b/run.rs -> b/inner.rs"];
    let cases: [(&str, &str, &[&str]); 12] = [
        ("no import", "", &[]),
        ("another crate", "use anyhow::anyhow; use serde; fn f() { anyhow::bail!() }", &[]),
        ("test code", "#[cfg(test)] mod tests { use crate::A; } #[cfg(test)] use crate::A;", &[]),
        ("a visibility", "pub(in crate::b) fn f() {}", &[]),
        ("a use", "use crate::a::A;", &through_a),
        ("a re-export", "use crate::{A as Other};", &through_a),
        ("a qualified path", "fn f(_: Vec<super::super::a::A>) {}", &through_a),
        ("a macro's argument", "fn f() { vec![(crate::A::new(), 1)]; }", &through_a),
        ("an inline module", "mod nested { use crate::A; }", &through_a),
        ("an item of the parent", "use super::B;", &through_parent),
        ("a glob", "use super::*;", &through_parent),
        ("a function named like its module", "use crate::run;", &["b/inner.rs -> b/run.rs -> b/inner.rs"]),
    ];
    for (case, source, expected) in cases {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("b")).unwrap();
        for (file, text) in files {
            fs::write(folder.path().join(file), text).unwrap();
        }
        fs::write(folder.path().join("b/inner.rs"), format!("pub struct Inner; {source}")).unwrap();
        assert_eq!(import_cycles(folder.path()), expected, "{case}");
    }
}
