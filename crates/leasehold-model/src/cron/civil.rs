//! An expression on a calendar that has no clock changes. Times are seconds since 1970 on that calendar.
//!
//! Everything here goes a month at a time, so that its cost does not depend on how often an expression fires.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::Offset;

use super::{Cron, LAST_WEEK};

pub(super) const DAY: i64 = 86_400;

fn has(set: u64, value: i64) -> bool {
    set >> value & 1 == 1
}

fn members(mut set: u64) -> impl Iterator<Item = i64> {
    std::iter::from_fn(move || {
        let value = (set != 0).then(|| i64::from(set.trailing_zeros()));
        set &= set.wrapping_sub(1);
        value
    })
}

fn size(set: u64) -> i64 {
    i64::from(set.count_ones())
}

fn below(set: u64, value: i64) -> i64 {
    size(set & ((1 << value) - 1))
}

impl Cron {
    /// The first match in a range.
    pub(super) fn first_in(&self, range: Range<i64>) -> Option<i64> {
        let mut matches = self.days_in(&range).filter_map(|midnight| {
            Some(midnight + self.nth_of_day(self.count_before(range.start - midnight))?)
        });
        matches.next().filter(|time| *time < range.end)
    }

    /// The number of matches in a range.
    pub(super) fn count_in(&self, range: Range<i64>) -> u64 {
        let on =
            |midnight| self.count_before(range.end - midnight) - self.count_before(range.start - midnight);
        self.days_in(&range).map(on).sum::<i64>().max(0).cast_unsigned()
    }

    pub(super) fn has_a_day(&self) -> bool {
        // Any 28 years of one century have each of the 14 calendars.
        self.days_in(&(0..28 * 366 * DAY)).next().is_some()
    }

    /// How many times of a matching day come before this second of it.
    fn count_before(&self, second: i64) -> i64 {
        let second = second.clamp(0, DAY);
        let (hour, minute) = (second / 3600, second / 60 % 60);
        let mut count = below(self.hours, hour) * size(self.minutes) * size(self.seconds);
        if has(self.hours, hour) {
            count += below(self.minutes, minute) * size(self.seconds);
            if has(self.minutes, minute) {
                count += below(self.seconds, second % 60);
            }
        }
        count
    }

    /// The time of a matching day that has so many before it.
    fn nth_of_day(&self, before: i64) -> Option<i64> {
        let nth = |set, before: i64| members(set).nth(before as usize);
        let (minutes, seconds) = (before / size(self.seconds), before % size(self.seconds));
        let (hours, minutes) = (minutes / size(self.minutes), minutes % size(self.minutes));
        Some(nth(self.hours, hours)? * 3600 + nth(self.minutes, minutes)? * 60 + nth(self.seconds, seconds)?)
    }

    /// The midnights that begin the matching days that a range touches.
    fn days_in(&self, range: &Range<i64>) -> impl Iterator<Item = i64> {
        let Range { start, end } = *range;
        let first = jiff::Timestamp::from_second(start).ok().map(|time| {
            let date = Offset::UTC.to_datetime(time).date();
            (date.first_of_month(), (start.div_euclid(DAY) - i64::from(date.day() - 1)) * DAY)
        });
        let following = |&(month, midnight): &(Date, i64)| {
            Some((month.last_of_month().tomorrow().ok()?, midnight + i64::from(month.days_in_month()) * DAY))
        };
        std::iter::successors(first, following)
            .take_while(move |(_, midnight)| *midnight < end)
            .filter(|(month, _)| has(self.months, month.month().into()))
            .flat_map(|(month, midnight)| self.days_of(month).map(move |day| midnight + (day - 1) * DAY))
            .filter(move |midnight| start < midnight + DAY && *midnight < end)
    }

    /// The matching days of the month that begins on this date.
    fn days_of(&self, month: Date) -> impl Iterator<Item = i64> {
        let (last, opening) = (i64::from(month.days_in_month()), month.weekday().to_sunday_zero_offset());
        (1..=last).filter(move |&day| {
            let in_week = |week: i64| has(self.weekdays, 8 * week + (i64::from(opening) + day - 1) % 7);
            let by_weekday = in_week((day - 1) / 7) || (day + 7 > last && in_week(LAST_WEEK.into()));
            let by_number = has(self.days, day) || (day == last && has(self.days, 0));
            if self.needs_both_days { by_number && by_weekday } else { by_number || by_weekday }
        })
    }
}
