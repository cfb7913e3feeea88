//! The path under which a proxy shows the server.
//!
//! Routes and pages are written as if the server were at the root. The prefix is taken off a request on its
//! way in, and put before the links of a page on its way out.

use std::fmt;
use std::str::FromStr;

use http::Uri;

/// The first segments of the routes. A prefix that began with one would make a path mean two things.
const ROUTES: [&str; 9] =
    ["v1", "ui", "assets", "login", "logout", "healthz", "readyz", "metrics", "openapi.json"];
/// The attributes that hold a path.
const LINKS: [&str; 5] = ["href", "src", "action", "data-post", "data-log"];

/// Empty, or a path such as `/leasehold`. It needs no escaping in a page, a URL or a cookie.
#[derive(Clone, Debug, Default)]
pub struct Prefix(String);

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = text.trim_matches('/');
        if path.is_empty() {
            return Ok(Self::default());
        }
        let is_plain = |segment: &str| {
            !matches!(segment, "" | "." | "..")
                && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
        };
        if !path.split('/').all(is_plain) {
            return Err("write a path of letters, digits and `-._~`, like /leasehold".into());
        }
        let first = path.split('/').next().unwrap_or_default();
        if ROUTES.contains(&first) || path.rsplit('/').next() == Some("v1") {
            return Err("that is a part of the server's own routes: choose another, like /leasehold".into());
        }
        Ok(Self(format!("/{path}")))
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Prefix {
    /// Takes the prefix off a URL that has it. One from a health check, a standby or a proxy may not.
    pub fn strip(&self, uri: &mut Uri) {
        let target = uri.path_and_query().filter(|_| !self.0.is_empty());
        let route = match target.and_then(|target| target.as_str().strip_prefix(&self.0)) {
            Some(rest) if rest.starts_with('/') => rest.to_owned(),
            Some(rest) if rest.is_empty() || rest.starts_with('?') => format!("/{rest}"),
            _ => return,
        };
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = route.try_into().ok();
        if let Ok(stripped) = Uri::from_parts(parts) {
            *uri = stripped;
        }
    }

    /// Puts the prefix before every link. Users' text cannot pass for one, since its quotes are escaped.
    pub(crate) fn apply(&self, html: String) -> String {
        if self.0.is_empty() {
            return html;
        }
        LINKS
            .iter()
            .fold(html, |html, name| html.replace(&format!(" {name}=\"/"), &format!(" {name}=\"{self}/")))
    }

    /// The `Path` of a cookie.
    pub(crate) fn scope(&self) -> &str {
        if self.0.is_empty() { "/" } else { &self.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_segments_are_stripped() {
        let prefix: Prefix = "a/b/".parse().unwrap();
        for (asked, route) in [
            ("/a/b", "/"),
            ("/a/b?c", "/?c"),
            ("http://host/a/b/v1/x%2Fy?c", "http://host/v1/x%2Fy?c"),
            ("/a/bc", "/a/bc"),
            ("/readyz", "/readyz"),
        ] {
            let mut uri = asked.parse().unwrap();
            prefix.strip(&mut uri);
            assert_eq!(uri.to_string(), route);
        }
        for bad in ["/v1", "/a/v1", "/ui/a", "/a//b", "/a/..", "/a b", "/a\"", "/a;b", "http://a/b"] {
            assert!(bad.parse::<Prefix>().is_err(), "{bad}");
        }
    }

    #[test]
    fn links_get_the_prefix_and_text_does_not() {
        let html = maud::html! { a href="/ui" title="/a href=" { " href=\"/b" } a href="#c" {} };
        assert_eq!(
            "/p".parse::<Prefix>().unwrap().apply(html.0),
            r##"<a href="/p/ui" title="/a href="> href=&quot;/b</a><a href="#c"></a>"##
        );
    }
}
