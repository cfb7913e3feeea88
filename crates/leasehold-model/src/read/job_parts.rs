//! Reads the fields of a job that have several forms, and new values for its parameters.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::field::{self, Fields, Text, entries, text};
use super::spec::duration;
use crate::limits::MAP_ENTRIES;
use crate::{Each, MayFail, Timetable};

impl<'de> Deserialize<'de> for Each {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EachVisitor)
    }
}

struct EachVisitor;

impl<'de> Visitor<'de> for EachVisitor {
    type Value = Each;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of items, {from: TASK}, {with: TASK} or {matrix: {NAME: [...]}}")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Each, A::Error> {
        field::elements(seq).map(Each::Items)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Each, A::Error> {
        let (mut fields, mut found) = (Fields::new(&["from", "with", "matrix"]), Vec::new());
        while let Some(field) = fields.next(&mut map)? {
            found.extend(match field {
                "from" => text(&mut map)?.map(Each::From),
                "with" => text(&mut map)?.map(Each::With),
                _ => map.next_value::<Option<Axes>>()?.map(|axes| Each::Matrix(axes.0)),
            });
        }
        let only = found.pop().filter(|_| found.is_empty());
        only.ok_or_else(|| de::Error::custom("give exactly one of `from`, `with` and `matrix`, or a list"))
    }
}

/// The variables of a matrix with their values, in the order written.
#[derive(Default)]
struct Axes(Vec<(String, Vec<String>)>);

impl<'de> Deserialize<'de> for Axes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Axes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("lists of values by variable, such as {REGION: [eu, us]}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if self.0.len() == MAP_ENTRIES {
                return Err(field::too_many("variables in a matrix", MAP_ENTRIES));
            }
            self.0.push((name, map.next_value::<Values>()?.0));
        }
        Ok(self)
    }
}

struct Values(Vec<String>);

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Values {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of values, such as [eu, us]")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Self, A::Error> {
        Ok(Self(field::elements::<Text, _>(seq)?.into_iter().map(String::from).collect()))
    }
}

impl<'de> Deserialize<'de> for MayFail {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer)?.0.parse().map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Timetable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TimetableVisitor)
    }
}

struct TimetableVisitor;

impl<'de> Visitor<'de> for TimetableVisitor {
    type Value = Timetable;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a cron expression, or fields such as {cron: \"0 2 * * *\", timezone: Europe/Berlin}")
    }

    fn visit_str<E>(self, cron: &str) -> Result<Timetable, E> {
        Ok(Timetable { cron: Some(cron.into()), ..Timetable::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Timetable, A::Error> {
        let (map, mut timetable) = (&mut map, Timetable::default());
        let mut fields = Fields::new(&["cron", "every", "at", "timezone", "overlap", "missed"]);
        while let Some(field) = fields.next(map)? {
            match field {
                "cron" => timetable.cron = text(map)?,
                "every" => timetable.every = duration(map)?,
                "at" => timetable.at = map.next_value()?,
                "timezone" => timetable.timezone = text(map)?,
                "overlap" => timetable.overlap = map.next_value()?,
                _ => timetable.missed = map.next_value()?,
            }
        }
        Ok(timetable)
    }
}

/// Other values for some of a job's parameters, for one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
pub struct NewParams {
    /// The values, by name. The other parameters keep theirs.
    #[serde(default)]
    #[cfg_attr(feature = "schema", schemars(with = "BTreeMap<String, crate::schema::Text>"))]
    pub params: BTreeMap<String, String>,
}

impl<'de> Deserialize<'de> for NewParams {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for NewParams {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("values such as {\"params\": {\"MODE\": \"full\"}}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut fields = Fields::new(&["params"]);
        while fields.next(&mut map)?.is_some() {
            self.params = entries::<Text, _, _>(&mut map)?;
        }
        Ok(self)
    }
}
