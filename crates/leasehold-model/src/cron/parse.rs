//! Reads an expression.

use std::str::FromStr;

use super::{BadCron, Cron, LAST_WEEK};
use crate::mistake::{nearest, quote};

/// Room for every value of every field, listed one by one.
const MOST_BYTES: usize = 1024;

const MACROS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

#[derive(PartialEq)]
struct Field {
    label: &'static str,
    first: u32,
    last: u32,
    /// The names of the values from `first` on.
    names: &'static [&'static str],
}

const SECOND: Field = Field { label: "second", first: 0, last: 59, names: &[] };
const MINUTE: Field = Field { label: "minute", first: 0, last: 59, names: &[] };
const HOUR: Field = Field { label: "hour", first: 0, last: 23, names: &[] };
const DAY: Field = Field { label: "day of month", first: 1, last: 31, names: &[] };
#[rustfmt::skip]
const MONTH: Field = Field { label: "month", first: 1, last: 12, names: &[
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
    "november", "december",
] };
const WEEKDAY: Field = Field {
    label: "day of week",
    first: 0,
    last: 7,
    names: &["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"],
};

impl FromStr for Cron {
    type Err = BadCron;

    fn from_str(text: &str) -> Result<Self, BadCron> {
        if text.len() > MOST_BYTES {
            return Err(BadCron::Malformed(format!("an expression has at most {MOST_BYTES} bytes")));
        }
        let text = text.trim();
        let text = if text.starts_with('@') { expand(text).map_err(BadCron::Malformed)? } else { text };
        let mut fields: Vec<&str> = text.split_whitespace().collect();
        if fields.len() == 5 {
            fields.insert(0, "0");
        }
        let [second, minute, hour, day, month, weekday] = fields[..] else {
            return Err(BadCron::Malformed(format!(
                "expected 5 fields (minute, hour, day of month, month, day of week), or 6 with the second \
                 first, but found {}",
                fields.len()
            )));
        };
        let is_open = |field: &str| field.starts_with(['*', '?']);
        let cron = Self {
            seconds: SECOND.list(second, Field::span)?,
            minutes: MINUTE.list(minute, Field::span)?,
            hours: HOUR.list(hour, Field::span)?,
            days: DAY.list(day, days)?,
            months: MONTH.list(month, Field::span)?,
            weekdays: WEEKDAY.list(weekday, weekdays)?,
            needs_both_days: is_open(day) || is_open(weekday),
            is_fixed_time: !is_open(minute) && !is_open(hour),
        };
        if cron.has_a_day() { Ok(cron) } else { Err(BadCron::Never) }
    }
}

fn expand(text: &str) -> Result<&'static str, String> {
    if let Some((_, expression)) = MACROS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        return Ok(expression);
    }
    let names = MACROS.map(|(name, _)| name);
    let remedy = match nearest(text, names) {
        _ if text.eq_ignore_ascii_case("@reboot") => "a fleet has no one moment at which it boots".into(),
        _ if text.starts_with("@every") => "for an interval, use `every` in place of `cron`".into(),
        Some(name) => format!("did you mean {name}?"),
        None => format!("expected one of {}", names.join(", ")),
    };
    Err(format!("{} is not a time; {remedy}", quote(text)))
}

fn days(field: &Field, item: &str) -> Result<u64, String> {
    if item.eq_ignore_ascii_case("l") { Ok(1) } else { field.span(item) }
}

fn weekdays(field: &Field, item: &str) -> Result<u64, String> {
    let in_week = |day: &str, week: u32| Ok(1 << (8 * week + field.value(day)? % 7));
    if let Some((day, nth)) = item.split_once('#') {
        let nth = number(nth).filter(|nth| (1..=5).contains(nth));
        return in_week(day, nth.ok_or_else(|| format!("in {}, # takes 1 to 5", quote(item)))? - 1);
    }
    if let Some(day) = item.strip_suffix(['l', 'L']).filter(|day| !day.is_empty()) {
        return in_week(day, LAST_WEEK);
    }
    let set = field.span(item)?;
    let week = (set | set >> 7) & 0x7f;
    Ok((0..LAST_WEEK).fold(0, |weeks, nth| weeks | week << (8 * nth)))
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

impl Field {
    fn list(&self, text: &str, item: fn(&Self, &str) -> Result<u64, String>) -> Result<u64, BadCron> {
        let set = text.split(',').try_fold(0, |set, text| item(self, text).map(|more| set | more));
        set.map_err(|cause| BadCron::Malformed(format!("{}: {cause}", self.label)))
    }

    /// Reads `*`, `5` or `5-20`, each with or without a step.
    fn span(&self, item: &str) -> Result<u64, String> {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let (first, last) = match range.split_once('-') {
            None if range == "*" || (range == "?" && [DAY, WEEKDAY].contains(self)) => {
                (self.first, self.last)
            }
            None if step.is_some() => (self.value(range)?, self.last),
            None => (self.value(range)?, self.value(range)?),
            Some((first, last)) => match (self.value(first)?, self.value(last)?) {
                (first @ 1.., 0) if *self == WEEKDAY => (first, 7),
                range => range,
            },
        };
        if first > last {
            let halves = format!("{first}-{},{}-{last}", self.last, self.first);
            return Err(format!("{} runs backwards; to wrap around, write {halves}", quote(range)));
        }
        let step = step.map_or(Some(1), number).filter(|step| *step > 0);
        let step =
            step.ok_or_else(|| format!("the step in {} must be a whole number from 1", quote(item)))?;
        Ok((first..=last).step_by(step as usize).fold(0, |set, value| set | 1 << value))
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        let is_named = |name: &&str| name.eq_ignore_ascii_case(text) || name[..3].eq_ignore_ascii_case(text);
        let named = self.names.iter().position(is_named).map(|position| self.first + position as u32);
        named.or_else(|| number(text)).filter(|value| (self.first..=self.last).contains(value)).ok_or_else(
            || {
                let name = self.names.first().map(|name| format!(" or a name like {}", &name[..3]));
                let found = if text.is_empty() { "nothing".into() } else { quote(text) };
                let Self { first, last, .. } = self;
                format!(
                    "expected a number from {first} to {last}{}, but found {found}",
                    name.unwrap_or_default()
                )
            },
        )
    }
}
