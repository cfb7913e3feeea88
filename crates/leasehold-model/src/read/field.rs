//! The shapes that fields take, read leniently where no meaning is lost.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{
    self, Deserialize, Deserializer, IgnoredAny, IntoDeserializer, MapAccess, SeqAccess, Unexpected, Visitor,
};

use crate::ScheduleSpec;
use crate::limits::JOB_TASKS;
use crate::mistake::quote;

/// A serde error carries only text, so one that starts with this stands for the code `too_large`.
pub(crate) const TOO_MANY: &str = "too many";

pub(crate) fn too_many<E: de::Error>(what: &str, most: usize) -> E {
    E::custom(format_args!("{TOO_MANY} {what}: the limit is {most}"))
}

/// No list or map has a use for more entries than a job has tasks. Stopping there bounds the memory that
/// a request of tiny entries can take.
const MOST_ENTRIES: usize = JOB_TASKS;

/// A string, or a number or a boolean as it was written: `1.10` stays `1.10`.
pub(crate) struct Text(pub String);

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.0
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Asked for this name, serde_json hands over the value's source text, as it does for `RawValue`.
        // `RawValue` itself would fail under `#[serde(flatten)]`, where this falls back on the value.
        deserializer.deserialize_newtype_struct("$serde_json::private::RawValue", SourceVisitor)
    }
}

/// A [`Text`], or `null`.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub(crate) struct MaybeText(Option<Text>);

impl From<MaybeText> for Option<String> {
    fn from(text: MaybeText) -> Self {
        text.0.map(String::from)
    }
}

struct SourceVisitor;

impl<'de> Visitor<'de> for SourceVisitor {
    type Value = Text;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a number")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Text, A::Error> {
        let mut source = map.next_entry::<IgnoredAny, String>()?.unwrap_or_default().1;
        let unexpected = match source.bytes().next() {
            Some(b'"') if source.contains('\\') => {
                let half = |_| de::Error::custom("a \\u escape stands for half of a character");
                return serde_json::from_str(&source).map(Text).map_err(half);
            }
            Some(b'"') => {
                source.pop();
                source.remove(0);
                return Ok(Text(source));
            }
            Some(b'[') => Unexpected::Seq,
            Some(b'{') => Unexpected::Map,
            Some(b'n') | None => Unexpected::Other("null"),
            Some(_) => return Ok(Text(source)),
        };
        Err(de::Error::invalid_type(unexpected, &self))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Text, D::Error> {
        match deserializer.deserialize_any(OneOrManyVisitor("a string or a number"))? {
            OneOrMany::One(text) => Ok(Text(text)),
            OneOrMany::Many(_) => Err(de::Error::invalid_type(Unexpected::Seq, &self)),
        }
    }
}

/// A text, or a list of texts.
pub(crate) enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

/// Holds the description of what is expected.
pub(crate) struct OneOrManyVisitor(pub &'static str);

impl<'de> Visitor<'de> for OneOrManyVisitor {
    type Value = OneOrMany;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E>(self, text: &str) -> Result<OneOrMany, E> {
        Ok(OneOrMany::One(text.into()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<OneOrMany, E> {
        Ok(OneOrMany::One(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<OneOrMany, E> {
        Ok(OneOrMany::One(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<OneOrMany, E> {
        Ok(OneOrMany::One(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<OneOrMany, E> {
        Ok(OneOrMany::One(value.to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<OneOrMany, A::Error> {
        Ok(OneOrMany::Many(elements(seq)?.into_iter().map(|Text(text)| text).collect()))
    }
}

pub(crate) fn elements<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(mut seq: A) -> Result<Vec<T>, A::Error> {
    let mut list = Vec::new();
    while let Some(element) = seq.next_element()? {
        if list.len() == MOST_ENTRIES {
            return Err(too_many("entries", MOST_ENTRIES));
        }
        list.push(element);
    }
    Ok(list)
}

/// A list of names, or one name.
#[derive(Default)]
pub(crate) struct Names(pub Vec<String>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match deserializer.deserialize_any(OneOrManyVisitor("a name or a list of names"))? {
            OneOrMany::One(name) => Self(vec![name]),
            OneOrMany::Many(names) => Self(names),
        })
    }
}

/// Reads the value of a field that holds a text. As everywhere, `null` stands for a field left out.
pub(crate) fn text<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Option<String>, A::Error> {
    Ok(map.next_value::<Option<Text>>()?.map(String::from))
}

/// Reads the value of a field that holds a whole number, which some writers of JSON spell `2.0`.
pub(crate) fn whole<'de, T: Deserialize<'de>, A: MapAccess<'de>>(map: &mut A) -> Result<Option<T>, A::Error> {
    Ok(map.next_value::<Option<Whole<T>>>()?.map(|whole| whole.0))
}

struct Whole<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = serde_json::Number::deserialize(deserializer)?.as_f64().unwrap_or(f64::NAN);
        let exact = number as i64 as f64 == number;
        if exact {
            T::deserialize((number as i64).into_deserializer())
        } else {
            T::deserialize(number.into_deserializer())
        }
        .map(Self)
    }
}

pub(crate) fn names<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Vec<String>, A::Error> {
    Ok(map.next_value::<Option<Names>>()?.unwrap_or_default().0)
}

/// Reads the value of a field that holds a map whose values are written as `W`.
pub(crate) fn entries<'de, W, V, A>(map: &mut A) -> Result<BTreeMap<String, V>, A::Error>
where
    W: Deserialize<'de> + Into<V>,
    A: MapAccess<'de>,
{
    Ok(map.next_value::<Option<Entries<W, V>>>()?.map(|entries| entries.0).unwrap_or_default())
}

/// Reads a map of schedules, in which a name that comes twice is refused.
pub(crate) fn schedules_by_name<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, ScheduleSpec>, D::Error> {
    let entries = Option::<Entries<ScheduleSpec, _>>::deserialize(deserializer)?;
    Ok(entries.map(|entries| entries.0).unwrap_or_default())
}

/// Reads a list of names, for which `null` is none.
pub(crate) fn names_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

struct Entries<W, V>(BTreeMap<String, V>, PhantomData<W>);

impl<'de, W: Deserialize<'de> + Into<V>, V> Deserialize<'de> for Entries<W, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeMap::new(), PhantomData))
    }
}

impl<'de, W: Deserialize<'de> + Into<V>, V> Visitor<'de> for Entries<W, V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map such as {NAME: value}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if self.0.len() == MOST_ENTRIES {
                return Err(too_many("entries", MOST_ENTRIES));
            }
            match self.0.entry(key) {
                Entry::Vacant(entry) => entry.insert(map.next_value::<W>()?.into()),
                Entry::Occupied(entry) => return Err(duplicate(entry.key())),
            };
        }
        Ok(self)
    }
}

pub(crate) fn duplicate<E: de::Error>(key: &str) -> E {
    E::custom(format_args!("duplicate name {}; remove or rename one", quote(key)))
}

/// Among known fields, it stands for any number of keys that start with `x-`.
pub(crate) const EXTENSION: &str = "x-...";

/// Yields the keys of a struct, and refuses one that is unknown or that comes twice.
pub(crate) struct Fields {
    known: &'static [&'static str],
    /// One bit for each of `known`.
    seen: u64,
}

impl Fields {
    pub fn new(known: &'static [&'static str]) -> Self {
        Self { known, seen: 0 }
    }

    pub fn next<'de, A: MapAccess<'de>>(&mut self, map: &mut A) -> Result<Option<&'static str>, A::Error> {
        map.next_key_seed(self)
    }
}

impl<'de> de::DeserializeSeed<'de> for &mut Fields {
    type Value = &'static str;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_identifier(self)
    }
}

impl Visitor<'_> for &mut Fields {
    type Value = &'static str;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a field")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Self::Value, E> {
        if key.starts_with("x-") && self.known.contains(&EXTENSION) {
            return Ok(EXTENSION);
        }
        let position = self.known.iter().position(|&known| known == key);
        let position = position.ok_or_else(|| E::unknown_field(key, self.known))?;
        if self.seen & (1 << position) != 0 {
            return Err(E::duplicate_field(self.known[position]));
        }
        self.seen |= 1 << position;
        Ok(self.known[position])
    }
}
