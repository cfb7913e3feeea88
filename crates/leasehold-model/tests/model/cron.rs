//! Cron expressions: how they are read, and when they fire.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use leasehold_model::Timestamp;
use leasehold_model::cron::{BadCron, Cron, Zone};
use leasehold_model::schedule::Timing;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::assert_has;

fn timing(expression: &str, zone: &str) -> Timing {
    Timing::Cron(expression.parse().unwrap(), zone.parse().unwrap())
}

/// Checks the instants after `after`, each by the start of its local time.
#[track_caller]
fn assert_fires(expression: &str, zone: &str, after: &str, expected: &[&str]) {
    let (timing, zone) = (timing(expression, zone), zone.parse::<Zone>().unwrap());
    let times = timing.after(after.parse().unwrap()).map(|at| zone.show(at));
    let found: Vec<String> = times.zip(expected).map(|(time, like)| time[..like.len()].into()).collect();
    assert_eq!(found, expected, "{expression}");
}

#[test]
fn days_are_matched_as_debian_matches_them() {
    for (expression, days) in [
        // Either field will do, unless one of them starts with a star.
        ("0 0 13 * fri", ["2031-01-03", "2031-01-10", "2031-01-13"]),
        ("0 0 */2 * fri", ["2031-01-03", "2031-01-17", "2031-01-31"]),
        ("0 0 1-31/2 * fri", ["2031-01-03", "2031-01-05", "2031-01-07"]),
        ("0 0 ? * Saturday-SUN", ["2031-01-04", "2031-01-05", "2031-01-11"]),
        ("0 0 l feb ?", ["2031-02-28", "2032-02-29", "2033-02-28"]),
        ("0 0 * * friL,7#1", ["2031-01-05", "2031-01-31", "2031-02-02"]),
        ("0 0 * 2 sun#5", ["2032-02-29", "2060-02-29", "2088-02-29"]),
        ("@Monthly", ["2031-02-01", "2031-03-01", "2031-04-01"]),
    ] {
        assert_fires(expression, "UTC", "2031-01-01T00:00:00Z", &days);
    }
    assert_fires("0 0 * 2 sun#5", "America/Chicago", "2088-03-02T00:00:00Z", &["2128-02-29"]);
}

/// The clocks skip half past two in spring, and repeat it in autumn.
#[test]
fn a_fixed_time_fires_once_on_a_day_when_the_clocks_change() {
    let fires =
        |expression, after, expected: &[&str]| assert_fires(expression, "Europe/Berlin", after, expected);
    let (spring, autumn) = ("2025-03-30T00:00:00+01:00", "2025-10-26T00:00:00+02:00");
    fires("30 2 * * *", spring, &["2025-03-30T03:00:00+02:00", "2025-03-31T02:30"]);
    fires("30 2 * * *", autumn, &["2025-10-26T02:30:00+02:00", "2025-10-27T02:30"]);
    fires("45 30 2 * * *", spring, &["2025-03-30T03:00:00+02:00", "2025-03-31T02:30:45"]);
    fires("45 30 2 * * *", autumn, &["2025-10-26T02:30:45+02:00", "2025-10-27T02:30:45"]);
    fires("0,30 2-3 * * *", spring, &["2025-03-30T03:00", "2025-03-30T03:30", "2025-03-31T02:00"]);
    fires("30 2 * * *", "2025-10-26T02:10:00+01:00", &["2025-10-27T02:30"]);
    // The skipped hour is the last of its day, so the run falls on a day that the expression does not name.
    assert_fires("30 23 30 * *", "America/Nuuk", "2024-03-29T00:00:00Z", &["2024-03-31T00:00"]);
}

#[test]
fn a_wildcard_keeps_its_spacing_when_the_clocks_change() {
    for (expression, step) in [("*/15 * * * *", 900), ("*/20 * * * * *", 20), ("@hourly", 3600)] {
        for start in ["2025-03-29T23:00:00Z", "2025-10-25T23:00:00Z"] {
            let times: Vec<_> =
                timing(expression, "Europe/Berlin").after(start.parse().unwrap()).take(800).collect();
            assert!(times.is_sorted_by(|a, b| b.since(*a) == Duration::from_secs(step)), "{expression}");
        }
    }
}

#[test]
fn a_clock_change_gets_a_warning_only_if_it_has_an_effect() {
    let warnings = |expression: &str| {
        let zone = "Europe/Berlin".parse().unwrap();
        expression.parse::<Cron>().unwrap().clock_warnings(&zone, "2025-01-01T00:00:00Z".parse().unwrap())
    };
    assert_eq!(
        warnings("30 2 * * *"),
        [
            "on 2025-03-30 the clocks in Europe/Berlin skip 02:30:00: it fires at 03:00:00 instead",
            "on 2025-10-26 the clocks in Europe/Berlin repeat 02:30:00: it fires only the first time",
        ]
    );
    assert_has(warnings("0 */2 * * *").join("\n"), &["does not fire then", "fires both times"]);
    for expression in ["*/15 * * * *", "30 4 * * *", "30 2 * * mon"] {
        assert_eq!(warnings(expression), [""; 0], "{expression}");
    }
}

#[test]
fn a_bad_expression_names_its_field() {
    for (expression, parts) in [
        ("60 * * * * *", ["second:", "0 to 59"]),
        ("+5 * * * *", ["minute:", "\"+5\""]),
        ("? * * * *", ["minute:", "\"?\""]),
        ("0 22-2 * * *", ["hour:", "22-23,0-2"]),
        ("0 */0 * * *", ["hour:", "step"]),
        ("0 0 0 * *", ["day of month:", "1 to 31"]),
        ("0 0 1,,2 * *", ["day of month:", "nothing"]),
        ("0 0 31 4,6 *", ["day of month:", "never"]),
        ("0 0 * jän *", ["month:", "like jan"]),
        ("0 0 * * mon#6", ["day of week:", "1 to 5"]),
        ("0 0 * * L", ["day of week:", "like sun"]),
        ("* * * *", ["5 fields", "found 4"]),
        ("@dayly", ["did you mean", "@daily"]),
        ("@reboot", ["not a time", "boots"]),
    ] {
        assert_has(expression.parse::<Cron>().unwrap_err(), &parts);
    }
    assert_eq!("0 0 */30 * mon#2".parse::<Cron>(), Err(BadCron::Never));
}

#[test]
fn a_zone_is_one_that_every_machine_knows_by_that_name() {
    assert_eq!("europe/berlin".parse::<Zone>().unwrap().name(), "Europe/Berlin");
    assert_has("New York".parse::<Zone>().unwrap_err(), &["did you mean America/New_York?"]);
    for name in ["", "localtime", "Etc/Unknown", "+02:00", "Europe"] {
        assert_has(name.parse::<Zone>().unwrap_err(), &["unknown time zone"]);
    }
}

#[test]
fn a_gap_of_decades_is_counted_without_stepping_through_it() {
    let (from, to) = (Timestamp::from_millis(0), "2070-01-01T00:00:00Z".parse::<Timestamp>().unwrap());
    let every_second = Timing::Every(Duration::from_secs(1), from);
    for timing in [timing("* * * * * *", "America/New_York"), every_second] {
        assert_eq!(timing.count(from, to), to.since(from).as_secs());
        assert_eq!(timing.nth_last(from, to, 999), Some(Timestamp::from_millis(to.as_millis() - 999_000)));
        assert_eq!(timing.next(to + Duration::MAX), None);
    }
    assert_eq!(timing("30 2 * * *", "America/New_York").count(from, to), to.since(from).as_secs() / 86_400);
}

/// A field as it is written, and the values that it stands for.
type Field = (String, BTreeSet<i8>);

fn field(first: i8, last: i8, likely: &'static [i8]) -> impl Strategy<Value = Field> {
    let value = move || prop_oneof![first..=last, select(likely)];
    let item = prop_oneof![
        Just(("*".to_owned(), BTreeSet::from_iter(first..=last))),
        (2..=7_usize).prop_map(move |step| (format!("*/{step}"), (first..=last).step_by(step).collect())),
        value().prop_map(|value| (value.to_string(), [value].into())),
        (value(), value(), 1..=3_usize).prop_map(|(a, b, step)| {
            let (low, high) = (a.min(b), a.max(b));
            (format!("{low}-{high}/{step}"), (low..=high).step_by(step).collect())
        }),
    ];
    prop::collection::vec(item, 1..=2).prop_map(|items: Vec<Field>| {
        let (texts, sets): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        (texts.join(","), sets.into_iter().flatten().collect())
    })
}

fn matches([minute, hour, day, weekday]: &[Field; 4], time: DateTime) -> bool {
    let by_number = day.1.contains(&time.day());
    let by_weekday = weekday.1.iter().any(|value| value % 7 == time.weekday().to_sunday_zero_offset());
    let needs_both = day.0.starts_with('*') || weekday.0.starts_with('*');
    let on_the_day = if needs_both { by_number && by_weekday } else { by_number || by_weekday };
    on_the_day && hour.1.contains(&time.hour()) && minute.1.contains(&time.minute())
}

/// Looks at the clock each minute, as the daemon does. A fixed time is owed a run when the clock first
/// reaches or passes it; anything else fires when the clock shows it.
fn watch_the_clock(fields: &[Field; 4], zone: &TimeZone, minutes: std::ops::Range<i64>) -> Vec<Timestamp> {
    let clock = |minute: i64| zone.to_datetime(jiff::Timestamp::from_second(minute * 60).unwrap());
    let is_fixed = !fields[0].0.starts_with('*') && !fields[1].0.starts_with('*');
    let mut reached = clock(minutes.start - 1);
    let fires = |&minute: &i64| {
        let (shown, mut is_owed) = (clock(minute), false);
        while reached < shown {
            reached += Duration::from_secs(60);
            is_owed |= matches(fields, reached);
        }
        if is_fixed { is_owed } else { matches(fields, shown) }
    };
    minutes.filter(fires).map(|minute| Timestamp::from_millis(minute * 60_000)).collect()
}

/// Among them are changes at midnight, of half an hour, of two hours and of a whole day.
const ZONES: &[&str] = &[
    "America/New_York",
    "Europe/London",
    "America/Sao_Paulo",
    "America/Nuuk",
    "Australia/Lord_Howe",
    "Antarctica/Troll",
    "Pacific/Apia",
    "Pacific/Chatham",
    "Africa/Casablanca",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_instants_are_those_of_a_minute_by_minute_search(
        fields in (field(0, 59, &[0, 30]), field(0, 23, &[0, 1, 2, 3, 23]), field(1, 31, &[1, 31]), field(0, 7, &[0, 7])),
        name in select(ZONES),
        change in 0..12_usize,
        start in 0..3 * 86_400_000_i64,
    ) {
        let fields: [Field; 4] = fields.into();
        let zone = TimeZone::get(name).unwrap();
        let change = zone.following("2010-01-01T00:00:00Z".parse().unwrap()).nth(change).unwrap();
        let middle = change.timestamp().as_second() / 60;
        let (first, last) = (middle - 2160, middle + 2160);
        let expected = watch_the_clock(&fields, &zone, first + 1..last + 1);

        let [minute, hour, day, weekday] = fields.each_ref().map(|field| &field.0);
        let timing = timing(&format!("{minute} {hour} {day} * {weekday}"), name);
        let [from, to] = [first, last].map(|minute| Timestamp::from_millis(minute * 60_000));
        prop_assert_eq!(&timing.after(from).take_while(|at| *at <= to).collect::<Vec<_>>(), &expected);

        let start = from + Duration::from_millis(start.cast_unsigned());
        let rest: Vec<_> = expected.into_iter().filter(|at| *at > start).collect();
        prop_assert_eq!(timing.next(start).filter(|at| *at <= to), rest.first().copied());
        prop_assert_eq!(timing.count(start, to), rest.len() as u64);
        for later in [0, rest.len() / 2, rest.len()] {
            prop_assert_eq!(timing.nth_last(start, to, later as u64), rest.iter().rev().nth(later).copied());
        }
    }
}
