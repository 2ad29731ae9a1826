//! Stands in for the web services that the examples call.

use anchorite_tests::https::{Reply, Request};
use serde_json::json;

/// Each destination's name and host, and what else the project says of it.
pub const DESTINATIONS: [(&str, &str, &str); 6] = [
    ("weather", "api.openweathermap.org", ""),
    ("places", "geocoding-api.open-meteo.com", ""),
    ("forecasts", "api.open-meteo.com", ""),
    (
        "github",
        "api.github.com",
        "methods = ['GET', 'POST']\nsecret = 'key'\ntool_headers = ['x-github-api-version']",
    ),
    ("site", "example.com", "paths = ['/docs']"),
    ("context7", "context7.com", ""),
];

pub fn serve(request: &Request, reply: &mut Reply) {
    let path = request.target.split('?').next().unwrap();
    let body = match path {
        "/geo/1.0/direct" => json!([{ "lat": 59.91, "lon": 10.75 }]),
        "/data/2.5/weather" => json!({ "main": { "temp": -3.5 } }),
        "/v1/search" => json!({ "results": [{ "latitude": 69.65, "longitude": 18.96 }] }),
        "/v1/forecast" => json!({ "current": { "temperature_2m": -11.25 } }),
        "/user/repos" => json!({ "id": 7, "asked": request.json() }),
        "/api/v1/search" => json!({ "results": [{
            "id": "/a/left-pad", "title": "Left pad", "description": "Pads", "totalSnippets": 12,
            "trustScore": 9, "versions": ["1.3.0"],
        }] }),
        "/docs/page" => {
            let page = r#"<h1>Caf&eacute;</h1><a href="/more">More</a>"#;
            return reply.send(200, &[("content-type", "text/html")], page);
        }
        _ => return reply.send(404, &[], "no such page"),
    };
    reply.json(&body);
}
