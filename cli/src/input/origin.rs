//! Finds the line of a field. That is done only when there is something to say about it.

use std::{
    fmt,
    ops::Range,
    sync::{Arc, OnceLock},
};

use super::Outline;

/// One step of a path into an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Field(String),
    Item(usize),
}

impl From<&str> for Step {
    fn from(field: &str) -> Self {
        Self::Field(field.into())
    }
}

/// Reads a path such as `spec.predicates[0]` or `spec.predicates.0`.
pub fn path(dotted: &str) -> Vec<Step> {
    let steps = dotted.split(['.', '[', ']']).filter(|step| !step.is_empty());
    steps.map(|step| step.parse().map_or_else(|_| step.into(), Step::Item)).collect()
}

/// Shows a path as `spec.predicates[0]`.
pub struct Dotted<'a>(pub &'a [Step]);

impl fmt::Display for Dotted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Field(name) if position == 0 => formatter.write_str(name),
            Step::Field(name) => write!(formatter, ".{name}"),
            Step::Item(index) => write!(formatter, "[{index}]"),
        })
    }
}

/// The part of a file that is one YAML document or JSON value.
#[derive(Debug, Default)]
struct Excerpt {
    name: Arc<str>,
    file: Arc<String>,
    range: Range<usize>,
    lines_before: usize,
    outline: OnceLock<Outline>,
}

#[derive(Clone, Debug)]
pub struct Origin {
    /// It is empty for an object of a cluster.
    excerpt: Arc<Excerpt>,
    /// The way to the object inside its document, if that is a List.
    path: Vec<Step>,
}

impl Origin {
    /// For an object that is not from a file.
    pub fn named(name: &str) -> Self {
        Self { excerpt: Arc::new(Excerpt { name: name.into(), ..Excerpt::default() }), path: Vec::new() }
    }

    /// Makes the origins of a file's documents, which must be asked for in order.
    pub(super) fn within(name: &str, file: Arc<String>) -> impl FnMut(Range<usize>) -> Self + use<> {
        let (name, mut counted, mut lines_before) = (Arc::<str>::from(name), 0, 0);
        move |range| {
            lines_before += file[std::mem::replace(&mut counted, range.start)..range.start].matches('\n').count();
            let excerpt =
                Excerpt { name: name.clone(), file: file.clone(), range, lines_before, outline: <_>::default() };
            Self { excerpt: excerpt.into(), path: Vec::new() }
        }
    }

    pub(super) fn item(&self, index: usize) -> Self {
        Self { excerpt: self.excerpt.clone(), path: [&self.path[..], &["items".into(), Step::Item(index)]].concat() }
    }

    /// The text of the whole document.
    pub fn text(&self) -> &str {
        &self.excerpt.file[self.excerpt.range.clone()]
    }

    /// `file:line` of a line of [`Self::text`], counted from 1.
    pub fn at_line(&self, line: usize) -> String {
        format!("{}:{}", self.excerpt.name, self.excerpt.lines_before + line)
    }

    /// `file:line` of the field at `path`, or of as much of the path as exists.
    pub fn at(&self, path: &[Step]) -> String {
        if self.text().is_empty() { self.excerpt.name.to_string() } else { self.at_line(self.outline(path).line) }
    }

    /// How the field at `path` is laid out, or as much of the path as exists.
    pub fn outline(&self, path: &[Step]) -> &Outline {
        let mut outline = self.excerpt.outline.get_or_init(|| Outline::of(self.text()));
        for step in self.path.iter().chain(path) {
            let Some(child) = outline.child(step) else { break };
            outline = child;
        }
        outline
    }
}
