//! Crontabs, as people really write them.

use leasehold_model::{Crontab, Run, TaskSpec, read_crontab};
use leasehold_record::schedule::Definition;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::{assert_has, saved_forms};

const CRONTAB: &str = r#"# m h dom mon dow command
MAILTO=ops@example.com
  GREETING = "hello  there "
*/5	*	* * *	/usr/bin/poll --mode=fast # not a comment

@reboot /usr/bin/warm-up
CRON_TZ=Europe/Berlin
SHELL=/bin/bash
HOME='/srv/app'
30 2 * * MON tar czf "backup-$(date +\%F).tgz" data
@daily mail -s report ops%Hello,%%it is 100\% done
0 0 31 2 * switched-off
"#;

fn read(text: &str) -> Crontab {
    read_crontab("f", text.as_bytes(), false).unwrap()
}

fn task(crontab: &Crontab, index: usize) -> &TaskSpec {
    crontab.entries[index].spec.task.as_ref().unwrap()
}

fn args(words: &[&str]) -> Option<Run> {
    TaskSpec::command(words.iter().copied()).run
}

#[test]
fn a_crontab_is_read_as_cron_reads_it() {
    let crontab = read(CRONTAB);
    let timings =
        crontab.entries.iter().map(|it| (it.line, it.spec.cron.as_deref(), it.spec.timezone.as_deref()));
    let berlin = Some("Europe/Berlin");
    let expected =
        [(4, Some("*/5 * * * *"), None), (10, Some("30 2 * * MON"), berlin), (11, Some("@daily"), berlin)];
    assert_eq!(timings.collect::<Vec<_>>(), expected);

    let poll = TaskSpec::shell("/usr/bin/poll --mode=fast # not a comment");
    assert_eq!(*task(&crontab, 0), poll.env("MAILTO", "ops@example.com").env("GREETING", "hello  there "));
    assert_eq!(task(&crontab, 1).run, args(&["/bin/bash", "-c", r#"tar czf "backup-$(date +%F).tgz" data"#]));
    assert_eq!(task(&crontab, 1).workdir.as_deref(), Some("/srv/app"));
    let Some(Run::Args(mail)) = &task(&crontab, 2).run else { panic!("{crontab:#?}") };
    assert_eq!(mail[3..], ["/bin/bash", "mail -s report ops", "Hello,\n\nit is 100% done\n"]);

    assert_eq!(crontab.warnings.iter().map(|(line, _)| *line).collect::<Vec<_>>(), [2, 6, 11, 12]);
    for ((_, warning), part) in crontab.warnings.iter().zip(["MAILTO", "@reboot", "ends at %", "never"]) {
        assert_has(warning, &[part]);
    }
    for bytes in saved_forms(CRONTAB) {
        assert_eq!(read_crontab("f", &bytes, false).as_ref(), Ok(&crontab));
    }
}

#[test]
fn a_system_crontab_has_a_user_before_each_command() {
    let text = "17 * * * * root\tcd / && run-parts /etc/cron.hourly\n";
    let crontab = read_crontab("f", text.as_bytes(), true).unwrap();
    assert_eq!(
        *task(&crontab, 0),
        TaskSpec::shell("cd / && run-parts /etc/cron.hourly").meta("cron_user", "root")
    );
    assert_has(&crontab.warnings[0].1, &["not as root"]);
    assert_has(&read(text).warnings[0].1, &["use --system"]);
    assert_has(&read_crontab("f", b"@daily /bin/job now", true).unwrap_err()[0], &["leave out --system"]);
}

#[test]
fn a_name_outlasts_edits_to_the_rest_of_the_file() {
    let names = |text| read(text).entries.into_iter().map(|entry| entry.name).collect::<Vec<_>>();
    // Stored schedules have these names, so a later version must make the same ones.
    assert_eq!(
        names("@daily /opt/sync.sh a\n@hourly /opt/sync.sh a"),
        ["sync.sh-5f2fec44", "sync.sh-5f2fec44-2"]
    );
    assert_eq!(names("A=1\n@daily other\n5 4 * * * /opt/sync.sh a ")[1], "sync.sh-5f2fec44");
    assert_ne!(names("@daily /opt/sync.sh b"), ["sync.sh-5f2fec44"]);
}

#[test]
fn every_bad_line_is_named() {
    let text =
        "@daily fine\n61 * * * * a\n* * * * *\n0 0 9 * * * b\nCRON_TZ=Mars\nexport A=1\n0 1 * * backup\n";
    let mistakes = read_crontab("tab", text.as_bytes(), false).unwrap_err();
    let expected = [
        "tab:2: minute",
        "tab:3: expected a command",
        "tab:4: a crontab has five",
        "tab:5: unknown time zone",
        "tab:6: cron does not know `export`",
        "tab:7: day of week",
    ];
    assert_eq!(mistakes.len(), expected.len(), "{mistakes:#?}");
    mistakes.iter().zip(expected).for_each(|(mistake, part)| assert_has(mistake, &[part]));
}

#[test]
fn variables_cannot_multiply_a_small_file_past_the_limit() {
    let text = format!("BIG={}\n{}", "x".repeat(1 << 20), "@daily a\n".repeat(100));
    assert_has(&read_crontab("f", text.as_bytes(), false).unwrap_err()[0], &["f:33:", "32 MiB"]);
}

const PIECES: &[&str] = &[
    "\n",
    "\r",
    " ",
    "\t",
    "%",
    "\\",
    "=",
    "\"",
    "'",
    "#",
    "@",
    "*",
    "/",
    "-",
    ",",
    "L",
    "?",
    "0",
    "99999999999",
    "\0",
    "\x1b",
    "é",
    "\u{a0}",
    "\u{feff}",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_file_gives_schedules_that_can_be_added_or_printable_mistakes(
        edits in prop::collection::vec((any::<Index>(), 0..4_usize, select(PIECES)), 0..6),
        noise in prop::option::weighted(0.1, prop::collection::vec(any::<u8>(), 0..60)),
        system: bool,
    ) {
        let mut bytes = noise.unwrap_or_else(|| CRONTAB.into());
        for (at, cut, piece) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + cut), piece.bytes());
        }
        let messages: Vec<String> = match read_crontab("f", &bytes, system) {
            Err(mistakes) => mistakes.iter().map(ToString::to_string).collect(),
            Ok(Crontab { entries, warnings }) => {
                for entry in entries {
                    Definition::new(entry.spec, "default", &entry.name).unwrap();
                }
                warnings.into_iter().map(|(_, warning)| warning).collect()
            }
        };
        prop_assert!(!messages.concat().contains(char::is_control), "{messages:?}");
    }
}
