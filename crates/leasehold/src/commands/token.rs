//! `leasehold token`.

use std::process::ExitCode;

use leasehold_client::{ApiToken, Page, TokenRole};

use super::Group;
use crate::exit::Exit;
use crate::terminal::{Table, note, text};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a token and print it; it is never shown again
    Create {
        name: String,
        /// What it may do: admin, submit, read or worker
        #[arg(long)]
        role: TokenRole,
        /// Confine it to this tenant
        #[arg(long)]
        tenant: Option<String>,
    },
    /// List the tokens, without their secrets
    List,
    /// Revoke a token, and end the streams that are open with it
    Revoke { name: String },
}

pub async fn run(Group { action, format, connection }: Group<Action>) -> Exit {
    let client = connection.client()?;
    match action {
        Action::Create { name, role, tenant } => {
            let token = client.create_token(&name, role, tenant.as_deref()).await?;
            note(format_args!(
                "Created the {role} token {}. Keep it now: it is not shown again.",
                text::safe(&name)
            ));
            format.print(&token, || token.token.clone().unwrap_or_default())
        }
        Action::List => {
            let tokens = Page::new(client.tokens().await?, None);
            format.print(&tokens, || table(&tokens.items))
        }
        Action::Revoke { name } => {
            client.revoke_token(&name).await?;
            format.print(&serde_json::Map::new(), || format!("revoked {}", text::safe(&name)))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn table(tokens: &[ApiToken]) -> Table<4> {
    let rows = tokens.iter().map(|token| {
        let tenant = text::or_dash(token.tenant.as_deref().map(text::safe));
        [text::safe(&token.name), token.role.to_string(), tenant, token.created_at.to_string()]
    });
    Table::new(["TOKEN", "ROLE", "TENANT", "CREATED"], rows)
}
