//! milena's HTTP client, lent to the AWS SDK, whose own compiles C.

use std::fmt;

use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::body::SdkBody;

use crate::error::{Error, ErrorKind, Result};
use crate::net::http::Http;
use crate::net::sasl::BoxError;
use crate::net::tls::Tls;

#[derive(Clone)]
pub(super) struct SdkHttp(Http);

impl SdkHttp {
    pub(super) fn new() -> Result<Self> {
        Http::new(Tls::new()).map(Self)
    }

    async fn send(mut http: Http, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let (head, body) = request.try_into_http1x()?.into_parts();
        // The services for instances and containers are the plain ones, and no proxy reaches them.
        http.uses_proxies = head.uri.scheme_str() == Some("https");
        let body = body.bytes().unwrap_or_default().to_vec();
        let (url, host) = (head.uri.to_string(), head.uri.host().unwrap_or_default().to_owned());
        let answer = http
            .send(|client| client.request(head.method, url).headers(head.headers).body(body))
            .await
            .map_err(|error| error.context(host))?;
        let mut response = HttpResponse::new(answer.status.try_into()?, SdkBody::from(answer.body));
        *response.headers_mut() = answer.headers.try_into()?;
        Ok(response)
    }
}

impl HttpClient for SdkHttp {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        _: &RuntimeComponents,
    ) -> SharedHttpConnector {
        let mut http = self.0.clone();
        http.connect_timeout = settings.connect_timeout().unwrap_or(http.connect_timeout);
        http.read_timeout = settings.read_timeout().unwrap_or(http.read_timeout);
        SharedHttpConnector::new(Self(http))
    }
}

impl HttpConnector for SdkHttp {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sending = Self::send(self.0.clone(), request);
        HttpConnectorFuture::new(async {
            sending.await.map_err(|cause| match cause.downcast_ref().map(Error::kind) {
                Some(ErrorKind::Timeout) => ConnectorError::timeout(cause),
                Some(ErrorKind::Connection) => ConnectorError::io(cause),
                _ => ConnectorError::other(cause, None),
            })
        })
    }
}

impl fmt::Debug for SdkHttp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SdkHttp").finish_non_exhaustive()
    }
}
