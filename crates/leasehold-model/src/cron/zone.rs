//! An expression in a time zone, whose clocks may skip an hour or repeat one.

use std::ops::Range;
use std::str::FromStr;

use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

use super::Cron;
use super::civil::DAY;
use crate::Timestamp;
use crate::mistake::{nearest, quote};

/// The rarest day, such as a fifth Monday in February, comes at least every 40 years.
const LONGEST_WAIT: i64 = 41 * 366 * DAY;

/// An IANA time zone. Its rules are the system's, or those built in where the system lacks the zone.
#[derive(Clone, Debug)]
pub struct Zone(TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if name == "UTC" {
            return Ok(Self::default());
        }
        // These stand beside the zones on many systems, and mean something else on each.
        let is_local = ["localtime", "posixrules"].iter().any(|local| local.eq_ignore_ascii_case(name));
        let found = TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name));
        found.ok().filter(|zone| !is_local && !zone.is_unknown()).map(Self).ok_or_else(|| unknown(name))
    }
}

fn unknown(name: &str) -> String {
    let known: Vec<String> = TimeZoneDatabase::bundled().available().map(|name| name.to_string()).collect();
    let city = |zone: &str| zone.rsplit('/').next().unwrap_or_default().replace(' ', "_").to_lowercase();
    let same_city = known.iter().map(String::as_str).find(|zone| city(zone) == city(name));
    // A short name that is one letter off, as EST is from PST, is another zone and no slip.
    let near = || nearest(name, known.iter().map(String::as_str).filter(|zone| zone.contains('/')));
    let remedy = match (whole_hours(name), same_city.or_else(|| abbreviated(name)).or_else(near)) {
        (Some(0), _) => "did you mean UTC?".into(),
        (Some(hours @ -12..=14), _) => format!(
            "write a city's zone, like Europe/Berlin, or Etc/GMT{:+} for this fixed offset (its sign is reversed)",
            -hours
        ),
        (None, Some(zone)) => format!("did you mean {zone}?"),
        _ => "write an IANA name, like Europe/Berlin".into(),
    };
    format!("unknown time zone {}; {remedy}", quote(name))
}

/// The hours east of UTC in `UTC+8`, `GMT-05:00` or `+0800`.
fn whole_hours(name: &str) -> Option<i8> {
    let upper = name.replace(' ', "").to_uppercase();
    let offset = upper.strip_prefix("UTC").or(upper.strip_prefix("GMT")).unwrap_or(&upper);
    let hours = offset.strip_suffix(":00").or(offset.strip_suffix("00").filter(|_| offset.len() == 5));
    hours.unwrap_or(offset).parse().ok().filter(|_| offset.starts_with(['+', '-']))
}

/// The zones that an abbreviation mostly stands for.
fn abbreviated(name: &str) -> Option<&'static str> {
    Some(match name.to_uppercase().as_str() {
        "PST" | "PDT" | "PT" => "America/Los_Angeles",
        "MDT" | "MT" => "America/Denver",
        "CDT" | "CT" => "America/Chicago",
        "CST" => "America/Chicago or Asia/Shanghai",
        "EDT" | "ET" => "America/New_York",
        "BRT" => "America/Sao_Paulo",
        "BST" => "Europe/London",
        "CEST" | "MEZ" => "Europe/Berlin",
        "EEST" => "Europe/Athens",
        "MSK" => "Europe/Moscow",
        "IST" => "Asia/Kolkata, Asia/Jerusalem or Europe/Dublin",
        "SGT" => "Asia/Singapore",
        "HKT" => "Asia/Hong_Kong",
        "JST" => "Asia/Tokyo",
        "KST" => "Asia/Seoul",
        "AEST" | "AEDT" => "Australia/Sydney",
        "NZST" | "NZDT" => "Pacific/Auckland",
        "Z" | "UCT" | "UT" => "UTC",
        _ => return None,
    })
}

fn instant(second: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(second).unwrap_or(jiff::Timestamp::MAX)
}

fn second_after(time: Timestamp) -> i64 {
    time.as_millis() / 1000 + 1
}

/// A change of a zone's offset from UTC. All three are seconds.
struct Change {
    at: i64,
    before: i64,
    after: i64,
}

impl Change {
    /// The clock readings that it skips or repeats.
    fn readings(&self) -> Range<i64> {
        self.at + self.before.min(self.after)..self.at + self.before.max(self.after)
    }
}

impl Zone {
    /// The zone that this machine's clock is shown in, if it has a name.
    pub fn local() -> Option<Self> {
        TimeZone::try_system().ok()?.iana_name()?.parse().ok()
    }

    /// The name as the database spells it.
    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// An instant in RFC 3339, to the second, with the offset that the zone then has.
    pub fn show(&self, time: Timestamp) -> String {
        let time = instant(time.as_millis() / 1000);
        time.display_with_offset(self.0.to_offset(time)).to_string()
    }

    /// The date here at a time, like `2030-01-31`.
    pub fn date(&self, time: Timestamp) -> String {
        self.0.to_datetime(instant(time.as_millis() / 1000)).date().to_string()
    }

    /// The first and the last millisecond here of a date like `2030-01-31`.
    pub fn day(&self, date: &str) -> Option<(Timestamp, Timestamp)> {
        let date = jiff::civil::Date::strptime("%Y-%m-%d", date).ok()?;
        let start = |date: jiff::civil::Date| {
            Some(date.to_zoned_datetime(self.0.clone()).ok()?.timestamp().as_millisecond())
        };
        Some((
            Timestamp::from_millis(start(date)?),
            Timestamp::from_millis(start(date.tomorrow().ok()?)? - 1),
        ))
    }

    /// When the clocks next change, if that is within a year.
    pub fn next_change(&self, after: Timestamp) -> Option<Timestamp> {
        self.coming_changes(after).next().map(|change| Timestamp::from_millis(change.at * 1000))
    }

    fn offset(&self, second: i64) -> i64 {
        self.0.to_offset(instant(second)).seconds().into()
    }

    fn change(&self, at: jiff::Timestamp) -> Change {
        let at = at.as_second();
        Change { at, before: self.offset(at - 1), after: self.offset(at) }
    }

    fn coming_changes(&self, after: Timestamp) -> impl Iterator<Item = Change> {
        let now = after.as_millis() / 1000;
        (self.0.following(instant(now)).map(|transition| self.change(transition.timestamp())))
            .take_while(move |change| change.at < now + 366 * DAY)
            .filter(|change| change.before != change.after)
    }
}

/// A stretch of time with one offset.
struct Stretch {
    /// Its first instant, if that makes up for a fixed time that the clocks have just skipped.
    makeup: Option<i64>,
    /// The other clock readings in it at which a match fires.
    readings: Range<i64>,
    offset: i64,
}

impl Cron {
    /// The first instant that is later than `after`.
    pub fn next(&self, zone: &Zone, after: Timestamp) -> Option<Timestamp> {
        let start = second_after(after);
        let second = self.stretches(zone, start..start + LONGEST_WAIT).find_map(|stretch| {
            stretch.makeup.or_else(|| Some(self.first_in(stretch.readings)? - stretch.offset))
        })?;
        Some(Timestamp::from_millis(second * 1000)).filter(|next| next.as_millis() == second * 1000)
    }

    /// How many instants are later than `after` and no later than `until`.
    pub fn count(&self, zone: &Zone, after: Timestamp, until: Timestamp) -> u64 {
        let stretches = self.stretches(zone, second_after(after)..second_after(until));
        stretches.map(|stretch| u64::from(stretch.makeup.is_some()) + self.count_in(stretch.readings)).sum()
    }

    fn stretches(&self, zone: &Zone, mut left: Range<i64>) -> impl Iterator<Item = Stretch> {
        std::iter::from_fn(move || {
            let start = (!left.is_empty()).then_some(left.start)?;
            let next = zone.0.following(instant(start)).next();
            let end = next.map_or(left.end, |next| next.timestamp().as_second().min(left.end));
            left.start = end;

            let offset = zone.offset(start);
            let mut stretch = Stretch { makeup: None, readings: start + offset..end + offset, offset };
            let latest = self.is_fixed_time.then(|| zone.0.preceding(instant(start + 1)).next()).flatten();
            match latest.map(|transition| zone.change(transition.timestamp())) {
                Some(change) if change.after < change.before => {
                    stretch.readings.start = stretch.readings.start.max(change.readings().end);
                }
                Some(change) if change.at == start && self.first_in(change.readings()).is_some() => {
                    stretch.makeup = Some(start);
                    stretch.readings.start += 1;
                }
                _ => {}
            }
            Some(stretch)
        })
    }

    /// Says what each clock change of the coming year does to the expression, if it does anything.
    pub fn clock_warnings(&self, zone: &Zone, after: Timestamp) -> Vec<String> {
        let reading = |second| Offset::UTC.to_datetime(instant(second));
        let is_hourly = !self.is_fixed_time && self.hours.count_ones() == 24;
        let warning = |change: Change| {
            let keeps_spacing = is_hourly && (change.after - change.before) % 3600 == 0;
            let time = reading(self.first_in(change.readings()).filter(|_| !keeps_spacing)?);
            let (verb, effect) = match (change.after > change.before, self.is_fixed_time) {
                (true, true) => {
                    ("skip", format!("it fires at {} instead", reading(change.at + change.after).time()))
                }
                (true, false) => ("skip", "it does not fire then".into()),
                (false, true) => ("repeat", "it fires only the first time".into()),
                (false, false) => ("repeat", "it fires both times".into()),
            };
            Some(format!("on {} the clocks in {} {verb} {}: {effect}", time.date(), zone.name(), time.time()))
        };
        zone.coming_changes(after).filter_map(warning).collect()
    }
}
