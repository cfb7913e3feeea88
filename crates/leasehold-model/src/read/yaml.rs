//! Parses YAML into a tree that keeps every scalar as it was written, and where.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput, StructureStyle, Tag};

use super::{Located, Position};
use crate::check;
use crate::limits::{NESTING, REQUEST_BYTES};
use crate::mistake::{Mistake, Segment, quote};

/// A value. An alias shares its anchor's node, so the tree is never larger than the text.
pub(super) struct Node<'a> {
    pub value: Value<'a>,
    position: Position,
    /// Roughly its bytes as JSON, with aliases written out.
    weight: usize,
    /// Its levels of nesting, with aliases written out.
    height: usize,
}

pub(super) enum Value<'a> {
    /// A scalar without quotes, which may also stand for a number, a boolean or null.
    Plain(Cow<'a, str>),
    Quoted(Cow<'a, str>),
    List(Vec<Rc<Node<'a>>>),
    /// With merge keys resolved, and no key twice.
    Map(Vec<Entry<'a>>),
}

#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub key: Cow<'a, str>,
    pub node: Rc<Node<'a>>,
    position: Position,
}

impl Node<'_> {
    /// The place of the deepest part of `path` that the text has.
    pub fn locate(&self, path: &[Segment]) -> Position {
        let (mut node, mut position) = (self, self.position);
        for segment in path {
            let part = match (&node.value, segment) {
                (Value::Map(entries), Segment::Key(key)) => {
                    entries.iter().find(|entry| entry.key == *key).map(|entry| (&entry.node, entry.position))
                }
                (Value::List(nodes), &Segment::Index(index)) => {
                    nodes.get(index).map(|node| (node, node.position))
                }
                _ => None,
            };
            let Some(part) = part else { break };
            (node, position) = (part.0, part.1);
        }
        position
    }

    fn is_empty(&self) -> bool {
        matches!(&self.value, Value::Plain(text) if text.is_empty())
    }
}

/// Parses a text that holds one document.
pub(super) fn parse(text: &str) -> Result<Rc<Node<'_>>, Located> {
    // The parser would take it for the end of the text, and silently drop the rest.
    if let Some(offset) = text.find('\0') {
        return Err(
            Mistake::invalid("a NUL character cannot be in a job file").at(Position::after(&text[..offset]))
        );
    }
    let mut reader = Reader { text, parser: Parser::new_from_str(text), anchors: HashMap::new(), weight: 0 };
    let mut root = None;
    while let Some(node) = reader.node(0)? {
        let position = node.position;
        if !node.is_empty() && root.replace(node).is_some() {
            return Err(Mistake::invalid("a second document starts here; a file holds one job").at(position));
        }
    }
    root.ok_or_else(|| Mistake::invalid("the file is empty; a job needs `tasks`").into())
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<Node<'a>>>,
    /// The weight of all that has been read.
    weight: usize,
}

impl<'a> Reader<'a> {
    /// The next value, or `None` at the end of a list, a map or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Rc<Node<'a>>>, Located> {
        /// Two quotes and a comma.
        const PUNCTUATION: usize = 3;
        let weight_before = self.weight;
        loop {
            let Some((event, span)) =
                self.parser.next_event().transpose().map_err(|error| syntax(self.text, &error))?
            else {
                return Ok(None);
            };
            let position = position(&span.start);
            let anchor = event.anchor_id();
            let tagged_text =
                event.tag().map(is_text_tag).transpose().map_err(|mistake| mistake.at(position))?;
            let value = match event {
                Event::SequenceStart { .. } | Event::MappingStart { .. } if depth == NESTING => {
                    return Err(check::too_deep().at(position));
                }
                Event::SequenceStart { .. } => Value::List(self.list(depth + 1)?),
                Event::MappingStart { style, .. } => Value::Map(self.map(depth + 1, style)?),
                Event::Scalar { style: ScalarStyle::Plain { implicit: true, .. }, .. } => {
                    Value::Plain("".into())
                }
                Event::Scalar { value, style, .. } => {
                    self.weight += value.len();
                    let plain = tagged_text.map_or(matches!(style, ScalarStyle::Plain { .. }), |text| !text);
                    if plain { Value::Plain(value) } else { Value::Quoted(value) }
                }
                Event::Alias { anchor_id, .. } => {
                    return self.alias(anchor_id, depth).map(Some).map_err(|mistake| mistake.at(position));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => continue,
            };
            self.weight += PUNCTUATION;
            let height = match &value {
                Value::Plain(_) | Value::Quoted(_) => 0,
                Value::List(nodes) => 1 + nodes.iter().map(|node| node.height).max().unwrap_or(0),
                Value::Map(entries) => 1 + entries.iter().map(|entry| entry.node.height).max().unwrap_or(0),
            };
            let node = Rc::new(Node { value, position, weight: self.weight - weight_before, height });
            self.anchors.extend(anchor.map(|anchor| (anchor, Rc::clone(&node))));
            return Ok(Some(node));
        }
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Rc<Node<'a>>, Mistake> {
        let inside = || Mistake::invalid("an alias cannot be inside the value that it stands for");
        let node = self.anchors.get(&anchor).ok_or_else(inside)?;
        self.weight += node.weight;
        if self.weight > REQUEST_BYTES {
            let limit = REQUEST_BYTES >> 20;
            let cause = format!("with its aliases written out, the file is past the limit of {limit} MiB");
            return Err(Mistake::too_large(cause));
        }
        if depth + node.height > NESTING { Err(check::too_deep()) } else { Ok(Rc::clone(node)) }
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Rc<Node<'a>>>, Located> {
        std::iter::from_fn(|| self.node(depth).transpose()).collect()
    }

    fn map(&mut self, depth: usize, style: StructureStyle) -> Result<Vec<Entry<'a>>, Located> {
        let mut entries = Vec::new();
        let mut lines = HashMap::new();
        let mut merges = Vec::new();
        while let Some(key_node) = self.node(depth)? {
            let position = key_node.position;
            let refuse = |cause: String| Err(Mistake::invalid(cause).at(position));
            let Some(node) = self.node(depth)? else { break };
            let key = match &key_node.value {
                Value::Plain(key) if key == "<<" => {
                    merges.push((node, position));
                    continue;
                }
                Value::Plain(key) | Value::Quoted(key) => key.clone(),
                _ => return refuse("a key must be a name; put a value that starts with { in quotes".into()),
            };
            // Legal YAML, but `{A:1}` and `{A: x,y}` would silently mean something else than they seem to.
            if style == StructureStyle::Flow && node.is_empty() {
                let remedy = "write `name: value`, with the space, and put a value with a comma in quotes";
                return refuse(format!("{} has no value; {remedy}", quote(&key)));
            }
            if let Some(first) = lines.insert(key.clone(), position.line) {
                return refuse(format!(
                    "duplicate name {}, first on line {first}; remove or rename one",
                    quote(&key)
                ));
            }
            entries.push(Entry { key, node, position });
        }
        for (merge, position) in &merges {
            let sources =
                if let Value::List(nodes) = &merge.value { nodes } else { std::slice::from_ref(merge) };
            for source in sources {
                let Value::Map(merged) = &source.value else {
                    return Err(Mistake::invalid("`<<` takes a map, or a list of maps").at(*position));
                };
                let is_new = |entry: &&Entry<'a>| lines.insert(entry.key.clone(), position.line).is_none();
                entries.extend(merged.iter().filter(is_new).cloned());
            }
        }
        Ok(entries)
    }
}

/// Any other tag is refused, not ignored: `run: ! grep x` would lose its `!`.
fn is_text_tag(tag: &Tag) -> Result<bool, Mistake> {
    match tag.core_suffix() {
        Some("str") => Ok(true),
        Some("int" | "float" | "bool" | "null" | "seq" | "map") => Ok(false),
        _ => Err(Mistake::invalid(format!(
            "YAML reads {} as a tag; put a value that starts with ! in quotes",
            quote(&tag.original())
        ))),
    }
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line().max(1), column: marker.col() + 1 }
}

fn syntax(text: &str, error: &ScanError) -> Located {
    const REMEDIES: [(&str, &str); 11] = [
        ("tab", "indent with spaces"),
        ("mapping values", "check the indentation, and put a value that holds `: ` in quotes"),
        ("expected key", "check the indentation, and put a value that starts with [, { or a quote in quotes"),
        ("trailing content", "put the whole value in quotes, or on the lines after a `|`"),
        ("flow", "inside [ ] or { }, put a value that holds a bracket or a comma in quotes"),
        ("placement of ':'", "look for a [ or { above that is not closed"),
        ("unknown escape", "a backslash stays as it is in single quotes"),
        ("unknown anchor", "put a value that starts with * in quotes"),
        ("<document start>", "a job file holds one job, and JSON lines are submitted with --batch"),
        ("``", "remove Markdown's ``` lines, or put the value in quotes"),
        ("unexpected character", "put the value in quotes"),
    ];
    let at = position(error.marker());
    // Text pasted from a web page has these, and the parser trips on their line or the next.
    for (line, written) in (1..=at.line).zip(text.lines()).skip(at.line.saturating_sub(2)) {
        if let Some(before) = written.chars().position(|c| c == '\u{a0}') {
            let cause = "not valid YAML: this is a no-break space; replace it with a plain one";
            return Mistake::invalid(cause).at(Position { line, column: before + 1 });
        }
    }
    let cause = error.info();
    let mistake = match REMEDIES.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, remedy)) => Mistake::invalid(format!("not valid YAML: {cause}; {remedy}")),
        None if cause.contains("recursion limit") => check::too_deep(),
        None => Mistake::invalid(format!("not valid YAML: {cause}")),
    };
    mistake.at(at)
}
