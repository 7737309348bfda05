//! Where the Hub and the cache are, read as `huggingface_hub` reads them.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use d3pack_base::{Error, Result, files};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const MAX_TOKEN_FILE_BYTES: u64 = 64 << 10;

/// How to reach the Hub. `Debug` never shows the token.
#[derive(Clone, derive_more::Debug)]
pub struct Settings {
    /// The Hub or a mirror of it.
    // One with `user:password@` is refused later, but must not be shown before that.
    #[debug("{:?}", endpoint.rsplit('@').next().unwrap_or_default())]
    pub endpoint: String,
    /// Sent to the endpoint's origin and nowhere else.
    #[debug("{:?}", token.as_ref().map(|_| "hidden"))]
    pub token: Option<String>,
    /// Whether the official client would use this very token, and neither renew it nor get one from CI.
    pub is_token_fixed: bool,
    /// Keeps the token back, as `HF_HUB_DISABLE_IMPLICIT_TOKEN` asks of everything but a write.
    pub withholds_token: bool,
    /// The cache's root, which holds the `models--*` folders.
    pub cache: PathBuf,
    /// Forbids every request.
    pub offline: bool,
    /// A PEM file of certificates to trust beside the system's.
    pub certificates: Option<PathBuf>,
    /// How often a request is repeated. A download that gets further earns its retries back.
    pub retries: u32,
    /// The wait before the first retry. It doubles each time, up to eight times this.
    pub retry_wait: Duration,
    /// How long a server may send nothing.
    pub stall_timeout: Duration,
}

impl Settings {
    /// Anonymous and online, with the usual timing.
    pub fn new(endpoint: impl Into<String>, cache: impl Into<PathBuf>) -> Self {
        Self {
            endpoint: endpoint.into(),
            token: None,
            is_token_fixed: false,
            withholds_token: false,
            cache: cache.into(),
            offline: false,
            certificates: None,
            retries: 5,
            retry_wait: Duration::from_secs(1),
            stall_timeout: Duration::from_secs(30),
        }
    }

    /// Reads `HF_ENDPOINT`, `HF_TOKEN`, `HF_TOKEN_PATH`, `HF_HUB_CACHE`, `HF_HOME`, `XDG_CACHE_HOME`,
    /// `HF_HUB_OFFLINE`, `HF_HUB_DISABLE_IMPLICIT_TOKEN`, `HF_HUB_DOWNLOAD_TIMEOUT`, `HF_OIDC_RESOURCE`,
    /// `D3PACK_HUB_RETRIES` and `SSL_CERT_FILE`. An empty variable counts as unset.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| env::var_os(name), env::home_dir().as_deref())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<OsString>, home: Option<&Path>) -> Result<Self> {
        let text = |name| variable(name).and_then(|value| trimmed(&value.to_string_lossy()));
        let path = |name| {
            let path = PathBuf::from(variable(name).filter(|value| !value.is_empty())?);
            Some(home.zip(path.strip_prefix("~").ok()).map_or(path.clone(), |(home, rest)| home.join(rest)))
        };
        let user_cache = path("XDG_CACHE_HOME").or_else(|| Some(home?.join(".cache")));
        let hf_home = path("HF_HOME").or_else(|| Some(user_cache?.join("huggingface")));
        let in_hf_home = |name| hf_home.as_ref().map(|folder| folder.join(name));
        let cache = (path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")))
            .or_else(|| in_hf_home("hub"))
            .ok_or_else(|| {
                Error::environment("there is no home folder to keep the Hugging Face cache in")
                    .with_hint("set HF_HOME to a folder")
            })?;

        let mut settings = Self::new(text("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into()), cache);
        settings.certificates = path("SSL_CERT_FILE");
        let is_on = |name| {
            text(name).is_some_and(|value| {
                matches!(value.to_ascii_lowercase().as_str(), "1" | "on" | "yes" | "true")
            })
        };
        settings.offline = is_on("HF_HUB_OFFLINE");
        settings.withholds_token = is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        settings.token = match (text("HF_TOKEN"), path("HF_TOKEN_PATH").or_else(|| in_hf_home("token"))) {
            (None, Some(file)) if file.exists() && !settings.offline => read_token(&file)?,
            (token, _) => token,
        };
        settings.is_token_fixed = text("HF_TOKEN").is_some() && text("HF_OIDC_RESOURCE").is_none();
        if let Some(seconds) = text("HF_HUB_DOWNLOAD_TIMEOUT") {
            settings.stall_timeout = parse_timeout(&seconds)?;
        }
        if let Some(count) = text("D3PACK_HUB_RETRIES") {
            settings.retries = count.parse().map_err(|_| {
                Error::input(format!("D3PACK_HUB_RETRIES is `{count}`, not a whole number of retries"))
                    .with_hint("set it to a number such as 5, or unset it")
            })?;
        }
        Ok(settings)
    }
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn read_token(file: &Path) -> Result<Option<String>> {
    let bytes = files::read(file, MAX_TOKEN_FILE_BYTES)
        .map_err(|error| error.with_hint("correct or remove that token file, or set HF_TOKEN"))?;
    Ok(trimmed(&String::from_utf8_lossy(&bytes)))
}

fn parse_timeout(seconds: &str) -> Result<Duration> {
    let timeout = seconds.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(|| {
        Error::input(format!("HF_HUB_DOWNLOAD_TIMEOUT is `{seconds}`, not a positive number of seconds"))
            .with_hint("set it to a number such as 30, or unset it")
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn read(home: Option<&Path>, variables: &[(&str, &str)]) -> Result<Settings> {
        let find = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        Settings::from_variables(find, home)
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let home = tempfile::tempdir().unwrap();
        let variables =
            [("HF_HUB_CACHE", "~/a"), ("HF_HOME", "~/b"), ("XDG_CACHE_HOME", "~/c"), ("HF_HOME", "")];
        for (first, expected) in
            ["a", "b/hub", "c/huggingface/hub", ".cache/huggingface/hub"].iter().enumerate()
        {
            assert_eq!(
                read(Some(home.path()), &variables[first..]).unwrap().cache,
                home.path().join(expected)
            );
        }
        assert_eq!(read(None, &[]).unwrap_err().hint(), Some("set HF_HOME to a folder"));
    }

    #[test]
    fn the_token_comes_from_the_variable_then_the_files_and_is_never_shown() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("token"), "hf_home\n").unwrap();
        fs::write(home.path().join("other"), " hf_path\r\n").unwrap();
        let variables = [("HF_TOKEN", "hf_variable"), ("HF_TOKEN_PATH", "~/other"), ("HF_HOME", "~")];
        for (first, expected) in ["hf_variable", "hf_path", "hf_home"].into_iter().enumerate() {
            let settings = read(Some(home.path()), &variables[first..]).unwrap();
            assert_eq!(settings.token.as_deref(), Some(expected));
            assert!(!format!("{settings:?}").contains(expected));
        }
        assert_eq!(read(Some(home.path()), &[]).unwrap().token, None);
    }

    #[test]
    fn endpoint_offline_retries_and_timeout_are_parsed() {
        let home = tempfile::tempdir().unwrap();
        let with = |name, value| read(Some(home.path()), &[(name, value)]);
        assert_eq!(with("HF_ENDPOINT", " mirror ").unwrap().endpoint, "mirror");
        assert_eq!(with("HF_ENDPOINT", "").unwrap().endpoint, DEFAULT_ENDPOINT);
        let offline =
            ["1", "On", "YES", "true", "0", "no", ""].map(|v| with("HF_HUB_OFFLINE", v).unwrap().offline);
        assert_eq!(offline, [true, true, true, true, false, false, false]);
        assert_eq!(
            with("HF_HUB_DOWNLOAD_TIMEOUT", "2.5").unwrap().stall_timeout,
            Duration::from_millis(2500)
        );
        assert_eq!(with("D3PACK_HUB_RETRIES", "0").unwrap().retries, 0);
        assert!(with("D3PACK_HUB_RETRIES", "-1").unwrap_err().to_string().contains("`-1`"));
        for bad in ["0", "-1", "soon", "inf", "nan"] {
            assert!(with("HF_HUB_DOWNLOAD_TIMEOUT", bad).unwrap_err().to_string().contains(bad));
        }
    }
}
