//! Signing in to the dashboard, which puts a token into a cookie that no script can read.

use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use bytes::Bytes;
use http::header::{COOKIE, ORIGIN, SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderMap, Request, StatusCode, Uri};
use leasehold_api::{Api, Rule, Secret};
use leasehold_model::code;
use maud::html;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::plain;
use crate::prefix::Prefix;

const COOKIE_NAME: &str = "leasehold_token";
const ATTRIBUTES: &str = "HttpOnly; SameSite=Strict";

/// The token that a browser has signed in with.
pub fn secret_in_cookie(headers: &HeaderMap) -> Option<Secret> {
    let lines = headers.get_all(COOKIE).iter();
    let mut cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let value = cookies
        .find_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('='));
    Some(Secret::new(&percent_decode_str(value?).decode_utf8().ok()?))
}

/// The form, which leads on to `next`. It is served in place of the page that was asked for.
pub fn login_page(prefix: &Prefix, next: &str) -> Response {
    page(prefix, next, "")
}

fn page(prefix: &Prefix, next: &str, problem: &'static str) -> Response {
    let form = html! {
        form method="post" action={ "/login?next=" (utf8_percent_encode(next, NON_ALPHANUMERIC)) } {
            h1 { "Sign in to Leasehold" }
            label for="token" { "Token" }
            input #token name="token" type="password" autocomplete="current-password" required autofocus;
            button { "Sign in" }
            p role="alert" { (problem) }
            p { "An admin can make you one with " code { "leasehold token create NAME --role read" } "." }
        }
    };
    let page = plain::page(prefix, "Sign in", false, form);
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], page).into_response()
}

pub(crate) async fn sign_in(api: &Api, prefix: &Prefix, request: &Request<Bytes>) -> Response {
    let next = next_in(request.uri());
    let secret = Secret::new(&field(&String::from_utf8_lossy(request.body()), "token").unwrap_or_default());
    let checked = api.identify(Some(&secret)).await.and_then(|principal| principal.check(Rule::Look));
    match checked.as_ref().map_err(|refusal| refusal.code.as_str()) {
        Ok(()) => {}
        Err(code::UNAUTHENTICATED) => {
            return page(prefix, &next, "That token is unknown, or has been revoked.");
        }
        Err(code::FORBIDDEN) => return page(prefix, &next, "A worker's token cannot look at the dashboard."),
        Err(_) => return page(prefix, &next, "The server cannot check tokens just now. Try again."),
    }
    // The browser's own word on the scheme also holds behind a proxy that ends TLS.
    let is_https =
        request.headers().get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let secure = if is_https { "; Secure" } else { "" };
    let cookie = format!(
        "{COOKIE_NAME}={}; Path={}; {ATTRIBUTES}{secure}",
        utf8_percent_encode(&secret.reveal(), NON_ALPHANUMERIC),
        prefix.scope()
    );
    ([(SET_COOKIE, cookie)], Redirect::to(&format!("{prefix}{next}"))).into_response()
}

/// Answers a reader who has loaded the address that a form posts to, as after a failed sign-in, and is signed in.
pub(crate) fn lead_on(prefix: &Prefix, uri: &Uri) -> Response {
    Redirect::to(&format!("{prefix}{}", next_in(uri))).into_response()
}

pub(crate) fn sign_out(prefix: &Prefix) -> Response {
    // A browser that signed in before the server had a prefix keeps its cookie at the root.
    let expired = [prefix.scope(), "/"]
        .map(|path| (SET_COOKIE, format!("{COOKIE_NAME}=; Path={path}; {ATTRIBUTES}; Max-Age=0")));
    (AppendHeaders(expired), Redirect::to(&format!("{prefix}/"))).into_response()
}

fn next_in(uri: &Uri) -> String {
    field(uri.query().unwrap_or_default(), "next").filter(|next| is_local(next)).unwrap_or("/".into())
}

fn field(form: &str, name: &str) -> Option<String> {
    let value = form.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_decode_str(&value.replace('+', " ")).decode_utf8().ok()?.into_owned())
}

/// Browsers read `//host` and `/\host` as another site, and skip tabs and line ends first.
fn is_local(path: &str) -> bool {
    path.starts_with('/')
        && !path[1..].starts_with(['/', '\\'])
        && path.bytes().all(|byte| byte.is_ascii_graphic())
}
