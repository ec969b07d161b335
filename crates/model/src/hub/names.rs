//! Checked names. No other text from a user or a server becomes part of a path or an address.

/// A name that is safe as one segment of both a path and an address.
#[derive(Clone, PartialEq)]
pub(super) struct Segment(String);

impl Segment {
    pub fn new(name: &str) -> Option<Self> {
        is_plain_name(name).then(|| Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A branch, tag or commit that is safe as a relative path. It may hold slashes, as `refs/pr/1` does.
pub(super) struct Revision(String);

impl Revision {
    pub const DEFAULT: &str = "main";

    /// Git refuses all that is refused here.
    pub fn new(name: &str) -> Option<Self> {
        let forbidden = |c: char| c.is_ascii_control() || " \\:?*[~^".contains(c);
        let sound = |part: &str| (1..=255).contains(&part.len()) && !part.starts_with('.');
        (!name.contains(forbidden) && name.split('/').all(sound)).then(|| Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// As one segment of an address.
    pub fn encoded(&self) -> String {
        url::form_urlencoded::byte_serialize(self.0.as_bytes()).collect()
    }

    /// The commit, if this is a whole commit hash.
    pub fn commit(&self) -> Option<Segment> {
        let is_hash = self.0.len() == 40 && self.0.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hash.then(|| Segment(self.0.to_ascii_lowercase()))
    }
}

/// Whether `spec` has the form `name` or `owner/name`.
pub(crate) fn is_model_id(spec: &str) -> bool {
    spec.split('/').count() <= 2 && spec.split('/').all(is_plain_name)
}

/// Whether `name` is safe as one segment of both a path and an address.
pub(crate) fn is_plain_name(name: &str) -> bool {
    (1..=96).contains(&name.len())
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
