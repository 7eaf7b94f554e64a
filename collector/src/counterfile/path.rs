//! Counter paths: `\\host\object(instance)\counter`, where the host and the instance are optional.

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct CounterPath {
    pub host: Option<String>,
    pub object: String,
    pub instance: Option<String>,
    pub counter: String,
}

impl CounterPath {
    pub fn parse(path: &str) -> Option<Self> {
        match path.strip_prefix(r"\\") {
            Some(rest) => rest.split_once('\\').and_then(|(host, rest)| Self::on_host(host, rest)),
            None => Self::after_backslashes(path.strip_prefix('\\')?),
        }
    }

    /// One that has lost its leading backslashes. A file's path and a tag are not taken for one.
    pub fn parse_bare(path: &str) -> Option<Self> {
        let first_name = path.split(['(', '\\']).next()?;
        if first_name.contains([':', '=']) { None } else { Self::after_backslashes(path) }
    }

    /// No counter has a backslash in its name, so a third part means that the first is the host.
    fn after_backslashes(path: &str) -> Option<Self> {
        let with_host = path.split_once('\\').filter(|(first, _)| !first.contains(['(', ' ']));
        with_host.and_then(|(host, rest)| Self::on_host(host, rest)).or_else(|| Self::on_host("", path))
    }

    fn on_host(host: &str, rest: &str) -> Option<Self> {
        let (first_part, after) = rest.split_once('\\')?;
        // An instance may hold anything, even unbalanced brackets, so it runs to the last `)\`.
        let (object, instance, counter) = match (instance_start(first_part), rest.rfind(r")\")) {
            (Some(open), Some(close)) if open < close => {
                (&rest[..open], &rest[open + 1..close], &rest[close + 2..])
            }
            (Some(open), _) if !first_part[open..].contains(')') => return None,
            _ => (first_part, "", after),
        };
        let present = |name: &str| (!name.is_empty()).then(|| name.to_owned());
        Some(Self {
            host: present(host),
            object: present(object)?,
            instance: present(instance),
            counter: present(counter)?,
        })
    }
}

/// A bracket after a space belongs to the object's name, as in `WF (System.Workflow) 4.0.0.0(app)`.
fn instance_start(text: &str) -> Option<usize> {
    text.match_indices('(').map(|(at, _)| at).find(|&at| !text[..at].ends_with(' '))
}
