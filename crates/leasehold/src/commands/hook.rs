//! `leasehold hook`.

use std::process::ExitCode;

use leasehold_client::{Hook, HookSpec, Page};

use super::Group;
use super::events::event_types;
use crate::exit::Exit;
use crate::terminal::{Table, note, text};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Have events posted to a URL from now on, and print the secret that signs them; it is never shown again
    Add {
        name: String,
        /// Where to post
        #[arg(long, env = "LEASEHOLD_HOOK_URL", hide_env_values = true)]
        url: String,
        /// These types or families, like task.failed or 'job.*' [default: what needs a person]
        #[arg(long, value_name = "TYPE", value_delimiter = ',', value_parser = event_types)]
        on: Vec<String>,
        /// Only the events of this tenant
        #[arg(long)]
        tenant: Option<String>,
        /// Where people reach the dashboard, for links [default: the active server's own URL]
        #[arg(long, value_name = "URL")]
        dashboard: Option<String>,
    },
    /// List the hooks, with their backlogs and last errors
    List,
    /// Post a test to a hook, and say whether it was accepted
    Test { name: String },
    /// Remove a hook, with whatever it has yet to deliver
    Remove { name: String },
}

pub async fn run(Group { action, format, connection }: Group<Action>) -> Exit {
    let (client, nothing) = (connection.client()?, serde_json::Map::new());
    match action {
        Action::Add { name, url, on, tenant, dashboard } => {
            let mut spec = HookSpec::new(&name, url);
            (spec.on, spec.tenant, spec.dashboard) = (on, tenant, dashboard);
            let hook = client.add_hook(&spec).await?;
            note(format_args!(
                "Added the hook {}. To check its signatures, keep this secret now: it is not shown again.",
                text::safe(&name)
            ));
            format.print(&hook, || hook.secret.clone().unwrap_or_default())
        }
        Action::List => {
            let hooks = Page::new(client.hooks().await?, None);
            format.print(&hooks, || table(&hooks.items))
        }
        Action::Test { name } => {
            client.test_hook(&name).await?;
            format.print(&nothing, || format!("{} has accepted the test", text::safe(&name)))
        }
        Action::Remove { name } => {
            client.remove_hook(&name).await?;
            format.print(&nothing, || format!("removed {}", text::safe(&name)))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn table(hooks: &[Hook]) -> Table<7> {
    let rows = hooks.iter().map(|hook| {
        let expired = (hook.expired > 0)
            .then(|| format!("{} expired before it came to them", text::plural(hook.expired, "event")));
        [
            text::safe(&hook.name),
            // The rest of a URL is often a secret, and --json has it.
            text::safe(hook.url.split('/').nth(2).unwrap_or_default()),
            if hook.on.is_empty() { "default".into() } else { hook.on.join(",") },
            text::or_dash(hook.tenant.as_deref().map(text::safe)),
            hook.backlog.to_string(),
            text::or_dash(hook.delivered_at.map(text::age)),
            text::or_dash(hook.last_error.as_deref().map(text::safe).or(expired)),
        ]
    });
    Table::new(["HOOK", "HOST", "ON", "TENANT", "BACKLOG", "DELIVERED", "LAST ERROR"], rows)
        .dispensing_with(&["TENANT", "ON", "HOST"])
}
