//! Finds the line of a field. That is done only when there is something to say about it.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use super::{outline::Outline, step::Step};

/// A part of a file that begins with one YAML document or JSON value.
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
    /// It has only a name for an object that was read from a cluster.
    excerpt: Arc<Excerpt>,
    /// The path to the object inside its document, if that is a List.
    path: Vec<Step>,
}

impl Origin {
    /// For an object that is not from a file.
    pub fn named(name: &str) -> Self {
        Self { excerpt: Arc::new(Excerpt { name: name.into(), ..Excerpt::default() }), path: Vec::new() }
    }

    /// Makes the origins of a file's documents, which must be asked for in order.
    pub(super) fn within(name: &str, file: Arc<String>) -> impl FnMut(Range<usize>) -> Self + use<> {
        let name = Arc::<str>::from(name);
        let mut counted_up_to = 0;
        let mut lines_before = 0;
        move |range| {
            lines_before += file[counted_up_to..range.start].matches('\n').count();
            counted_up_to = range.start;
            let excerpt =
                Excerpt { name: name.clone(), file: file.clone(), range, lines_before, outline: OnceLock::new() };
            Self { excerpt: excerpt.into(), path: Vec::new() }
        }
    }

    pub(super) fn item(&self, index: usize) -> Self {
        Self { excerpt: self.excerpt.clone(), path: [&self.path[..], &["items".into(), Step::Item(index)]].concat() }
    }

    /// The text of the whole document, for the origin of a `Source` and of the objects in it.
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
        let mut outline = self.excerpt.outline.get_or_init(|| Outline::of_first(self.text()));
        for step in self.path.iter().chain(path) {
            let Some(child) = outline.child(step) else { break };
            outline = child;
        }
        outline
    }
}
