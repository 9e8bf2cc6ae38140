//! Points Java, and with it Maven and Gradle, at the sandbox's home and proxy. Java reads neither `HOME` nor `http_proxy`.

use std::ffi::OsStr;

use crate::network::PORT;
use crate::sandbox::HOME;
use crate::sandbox::system::Environment;

/// Repeats the proxy variables in `environment`, which differ for each command, in Java's terms.
pub fn point(environment: &mut Environment) {
    let text = |name: &str| environment.get(OsStr::new(name)).map(|value| value.to_string_lossy()).unwrap_or_default();
    let proxy = url::Url::parse(&text("http_proxy")).ok();
    let host = proxy.as_ref().and_then(url::Url::host_str).unwrap_or_default().to_owned();
    let direct = text("no_proxy").replace(',', "|");
    let options = format!(
        "{} -Duser.home={HOME} -Dhttp.proxyHost={host} -Dhttp.proxyPort={PORT} -Dhttps.proxyHost={host} \
        -Dhttps.proxyPort={PORT} -Dhttp.nonProxyHosts={direct}",
        text("JAVA_TOOL_OPTIONS")
    );
    let all = [("JAVA_TOOL_OPTIONS", options.trim()), ("PROGENT_PROXY_HOST", &host), ("PROGENT_DIRECT_HOSTS", &direct)];
    environment.extend(all.map(|(name, value)| (name.into(), value.into())));
}
