//! `leasehold worker`.

mod default_folder;
mod lifetime;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use leasehold_client::internal::{Folder, boot_time};
use leasehold_client::{Amount, Worker, WorkerBuilder, parse_duration};
use leasehold_runner::{AllowedVariable, Confinement, HostCommand};

use crate::advice::Advice;
use crate::command_worker::{CommandWorker, Repertoire};
use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::upgrade::{self, Hangups, Takeover};
use crate::{settings, task_options};

#[derive(clap::Args)]
#[command(
    after_help = "The first SIGTERM or Ctrl-C lets the running tasks finish. The second hands them back. SIGHUP \
                  upgrades the worker to the build at its path, under its running tasks."
)]
pub struct Arguments {
    /// A label for this worker [default: the host's name]
    #[arg(long, env = "LEASEHOLD_NAME")]
    name: Option<String>,

    /// Where it keeps its identity and its unsent results [default: a free folder in ~/.local/state/leasehold]
    #[arg(long, env = "LEASEHOLD_DIR", value_parser = settings::path)]
    dir: Option<PathBuf>,

    /// How much of tasks' files it keeps in that folder, so as not to fetch them again [default: 10GiB]
    #[arg(long, env = "LEASEHOLD_CACHE_SIZE", value_name = "SIZE", value_parser = settings::size)]
    cache_size: Option<u64>,

    /// How many tasks it runs at once [default: the number of cores]
    #[arg(long, env = "LEASEHOLD_SLOTS", value_name = "N")]
    slots: Option<NonZeroU32>,

    /// A queue to serve; of several, the earlier is served first [default: default, or those that --host names]
    #[arg(long, env = "LEASEHOLD_QUEUE", value_parser = settings::word, value_delimiter = ',')]
    queue: Vec<String>,

    /// After a signal, hand back the tasks that still run this much later [default: never]
    #[arg(long, env = "LEASEHOLD_DRAIN_TIMEOUT", value_name = "DURATION", value_parser = parse_duration)]
    drain_timeout: Option<Duration>,

    /// After a signal, hand each task back at its next step or save, to go on from there on another worker
    #[arg(long, env = "LEASEHOLD_HAND_BACK_AT_SAVE", value_parser = BoolishValueParser::new())]
    hand_back_at_save: bool,

    /// Exit once it has had no task for this long
    #[arg(long, env = "LEASEHOLD_EXIT_WHEN_IDLE", value_name = "DURATION", value_parser = parse_duration)]
    exit_when_idle: Option<Duration>,

    /// How long it is allowed to live, as by a batch system; it drains, hands back and exits before then
    #[arg(long, env = "LEASEHOLD_LIFETIME", value_name = "DURATION", value_parser = parse_duration)]
    lifetime: Option<Duration>,

    /// Kill a command that passes the `memory` in its task's `resources`
    #[arg(long, env = "LEASEHOLD_ENFORCE_MEMORY", value_parser = BoolishValueParser::new())]
    enforce_memory: bool,

    /// A folder with a file for each secret that tasks may ask for
    #[arg(long, env = "LEASEHOLD_SECRETS", value_name = "DIR", value_parser = settings::path)]
    secrets: Option<PathBuf>,

    /// Give those secrets only to this tenant's tasks [default: to any tenant's]
    #[arg(long, env = "LEASEHOLD_SECRETS_TENANT", value_name = "TENANT", requires = "secrets")]
    secrets_tenant: Option<String>,

    /// Only say whether this build could take over from a worker with this version of its state
    #[arg(long, hide = true)]
    can_take_over: Option<u32>,

    /// Go on from the state in this descriptor
    #[arg(long, hide = true)]
    take_over: Option<i32>,

    /// Run tasks of this kind with this command; may be repeated
    #[arg(long, env = "LEASEHOLD_HANDLER", value_name = "KIND=SHELL_COMMAND", value_parser = handler)]
    handler: Vec<(String, String)>,

    /// Run handlers in a long-lived process that this command starts, as the SDKs do
    #[arg(long, env = "LEASEHOLD_HOST", value_name = "SHELL_COMMAND")]
    host: Option<String>,

    /// How many processes of --host there are [default: 1]
    #[arg(long, env = "LEASEHOLD_PROCESSES", value_name = "N", requires = "host", value_parser = processes)]
    processes: Option<NonZeroU32>,

    /// Run only the handlers, never a task's own command, and let no task set their folder or variables
    #[arg(long, env = "LEASEHOLD_NO_COMMANDS", value_parser = BoolishValueParser::new())]
    no_commands: bool,

    /// With --no-commands: a variable that tasks may set in their `env`; may be repeated
    #[arg(long, env = "LEASEHOLD_ALLOW_ENV", value_name = "NAME", value_delimiter = ',')]
    allow_env: Vec<AllowedVariable>,

    /// A label that tasks can ask for, besides os and arch; may be repeated
    #[arg(long, env = "LEASEHOLD_LABEL", value_name = "NAME=VALUE", value_parser = label, value_delimiter = ',')]
    label: Vec<(String, String)>,

    /// What tasks can take, such as memory=16GiB; may be repeated [default: the machine's cpu and memory]
    #[arg(long, env = "LEASEHOLD_RESOURCE", value_name = "NAME=AMOUNT", value_parser = task_options::amount)]
    #[arg(value_delimiter = ',')]
    resource: Vec<(String, Amount)>,

    /// A resource whose units have names, such as gpu=0,1; may be repeated
    #[arg(long, env = "LEASEHOLD_DEVICE", value_name = "NAME=ID,ID", value_parser = device)]
    #[arg(value_delimiter = ';')]
    device: Vec<(String, Vec<String>)>,

    #[command(flatten)]
    connection: Connection,
}

fn pair(text: &str, example: &str) -> Result<(String, String), String> {
    let (name, value) = (text.split_once('='))
        .filter(|(name, value)| !name.trim().is_empty() && !value.trim().is_empty())
        .ok_or_else(|| format!("write it like {example}"))?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

fn handler(text: &str) -> Result<(String, String), String> {
    pair(text, "resize=./resize.sh")
}

pub fn processes(text: &str) -> Result<NonZeroU32, String> {
    const MOST: u32 = 1024;
    let count = text.parse().ok().filter(|count: &NonZeroU32| count.get() <= MOST);
    count.ok_or_else(|| format!("give a number from 1 to {MOST}"))
}

fn label(text: &str) -> Result<(String, String), String> {
    pair(text, "region=eu")
}

fn device(text: &str) -> Result<(String, Vec<String>), String> {
    let (name, list) = pair(text, "gpu=0,1")?;
    let mut units = Vec::<String>::new();
    for unit in list.split(',').map(str::trim) {
        if unit.is_empty() || units.iter().any(|earlier| earlier == unit) {
            return Err("name each unit once, like gpu=0,1".into());
        }
        units.push(unit.to_owned());
    }
    Ok((name, units))
}

pub async fn run(arguments: Arguments) -> Exit {
    let (hangups, takeover) = Hangups::catch(arguments.take_over)?;
    let Arguments { name, dir, slots, queue, drain_timeout, label, resource, device, connection, .. } =
        arguments;
    if arguments.no_commands && arguments.handler.is_empty() && arguments.host.is_none() {
        return Err(Failure::usage(
            "with --no-commands the worker has nothing to run: add a --handler or a --host",
        ));
    }
    if !arguments.no_commands && !arguments.allow_env.is_empty() {
        return Err(Failure::usage(
            "--allow-env restricts nothing while tasks can bring their own commands: add --no-commands",
        ));
    }
    Advice::on_resources(resource.iter().map(|(name, amount)| (name, amount))).give();
    let confinement = arguments.no_commands.then(|| Confinement::allowing(arguments.allow_env));
    let processes = arguments.processes.unwrap_or(NonZeroU32::MIN);
    let hosts = arguments.host.map(|script| HostCommand {
        script,
        processes,
        connection: connection.for_hosts(),
        taken_kinds: arguments.handler.iter().map(|(kind, _)| kind.clone()).collect(),
    });
    let follows_hosts = queue.iter().all(String::is_empty);
    let (handlers, enforces_memory) = (arguments.handler, arguments.enforce_memory);
    let last_stretch =
        arguments.lifetime.map(|lifetime| lifetime::LastStretch::of(lifetime, drain_timeout)).transpose()?;
    let longest_grace = last_stretch.as_ref().map(lifetime::LastStretch::longest_grace);
    let mut repertoire = Repertoire {
        confinement,
        handlers,
        hosts,
        follows_hosts,
        enforces_memory,
        longest_grace,
        inheritance: None,
    };

    let mut builder = Worker::builder(&connection.client()?).hand_back_at_save(arguments.hand_back_at_save);
    builder = name.into_iter().fold(builder, |builder, name| builder.name(name));
    builder = slots.into_iter().fold(builder, |builder, slots| builder.slots(slots.get()));
    builder = arguments.cache_size.into_iter().fold(builder, |builder, bytes| builder.cache_size(bytes));
    builder = drain_timeout.into_iter().fold(builder, |builder, timeout| builder.drain_timeout(timeout));
    builder = queue
        .into_iter()
        .filter(|queue| !queue.is_empty())
        .fold(builder, |builder, queue| builder.queue(queue));
    builder = label.into_iter().fold(builder, |builder, (name, value)| builder.label(name, value));
    builder = resource.into_iter().fold(builder, |builder, (name, amount)| builder.resource(name, amount));
    builder = device.into_iter().fold(builder, |builder, (name, units)| builder.device(name, units));

    builder = arguments.exit_when_idle.into_iter().fold(builder, WorkerBuilder::exit_when_idle);
    builder = arguments.secrets.into_iter().fold(builder, WorkerBuilder::secrets);
    builder = arguments.secrets_tenant.into_iter().fold(builder, WorkerBuilder::secrets_tenant);
    builder = if takeover.is_some() { builder.prepare_anyhow() } else { builder.prepare()? };
    if let Some(version) = arguments.can_take_over {
        return crate::terminal::print(upgrade::answer(version)?).map(|()| ExitCode::SUCCESS);
    }

    let (folder, ends_at) = if let Some(Takeover { folder, inheritance, ends_at }) = takeover {
        tracing::info!("upgraded: this is release {}", env!("CARGO_PKG_VERSION"));
        repertoire.inheritance = Some(inheritance);
        (folder, ends_at)
    } else {
        let folder = match dir {
            Some(dir) => Folder::open(dir)?,
            None => default_folder::open(&connection.urls())?,
        };
        tracing::info!("this worker's folder is {}", folder.path().display());
        (folder, arguments.lifetime.map(|lifetime| boot_time() + lifetime))
    };
    let upgrades = hangups.upgrade(&folder, ends_at)?;
    let worker = CommandWorker::start(builder, folder, repertoire, Some(&connection)).await?;
    if let Some((last_stretch, ends_at)) = last_stretch.zip(ends_at) {
        tokio::spawn(last_stretch.leave_before(ends_at, worker.control()));
    }
    worker.with_upgrades(upgrades).run(Worker::run_until_signal).await?;
    Ok(ExitCode::SUCCESS)
}
