//! The connections that the guest opens, from their first segment until they are joined or refused.

use std::io;
use std::task::{Context, Poll, Waker};

use anchorite_net::TcpHandle;
use anchorite_outbound::{ProxyError, connect, connect_directly};
use mio::Token;
use mio::net::TcpStream;

use super::UserNetwork;
use super::addresses::BROKER_IN_GUEST;
use super::proxy::{Answer, Head};
use super::routes::{MOST_TO_BROKER, Opening};
use super::traffic::Route;

impl UserNetwork {
    pub(super) fn accept_from_guest(&mut self) {
        while let Poll::Ready(guest) = self.stack.poll_accept(&Context::from_waker(Waker::noop())) {
            let (route, most) = match self.stack.local_port(&guest) {
                Some(port) if port == BROKER_IN_GUEST.port() => (Route::Broker, MOST_TO_BROKER),
                _ => (Route::Proxy, self.places.through_proxy),
            };
            let tally = self.traffic.of(route);
            if tally.opening + tally.open >= most {
                self.refuse(guest, route, Answer::Busy);
                continue;
            }
            self.traffic.change(route, |tally| tally.opening += 1);
            let token = self.new_token();
            let request = (route == Route::Proxy).then(Head::default);
            self.openings.insert(token, Opening { guest, route, request });
            match route {
                Route::Broker => self.dialler.dial(token, &self.routes.broker, connect_directly),
                _ => self.read_request(token),
            }
        }
    }

    pub(super) fn read_request(&mut self, token: Token) {
        let waker = self.waker(token);
        let Some(opening) = self.openings.get_mut(&token) else { return };
        let Some(head) = &mut opening.request else { return };
        let context = Context::from_waker(&waker);
        match head.poll_host(&mut self.stack, &context, &opening.guest, &self.routes.hosts) {
            Poll::Pending => {}
            Poll::Ready(Ok(host)) => {
                opening.request = None;
                self.dialler.dial(token, host, connect);
            }
            Poll::Ready(Err(answer)) => self.settle(token, Err(answer)),
        }
    }

    pub(super) fn finish_dialling(&mut self) {
        while let Some((token, outcome)) = self.dialler.finished() {
            if self.openings.get(&token).is_some_and(|opening| opening.route == Route::Broker) {
                self.report_broker(outcome.as_ref().err());
            } else if let Err(error) = &outcome {
                self.report_proxy(error);
            }
            self.settle(token, outcome.map_err(|error| Answer::for_failure(&error)));
        }
    }

    fn settle(&mut self, token: Token, outcome: Result<TcpStream, Answer>) {
        let Some(Opening { guest, route, .. }) = self.openings.remove(&token) else { return };
        self.traffic.change(route, |tally| tally.opening -= 1);
        match outcome {
            Ok(host) => {
                if route == Route::Proxy {
                    Answer::Connected.send(&mut self.stack, &guest);
                }
                self.join(host, guest, route);
            }
            Err(answer) => self.refuse(guest, route, answer),
        }
    }

    fn refuse(&mut self, guest: TcpHandle, route: Route, answer: Answer) {
        self.traffic.change(route, |tally| tally.failed += 1);
        if route == Route::Proxy {
            answer.send(&mut self.stack, &guest);
            self.stack.close(self.start.elapsed(), guest);
        } else {
            self.stack.abort(self.start.elapsed(), guest);
        }
    }

    /// The guest learns only that there is no connection, so the operator is told each new cause.
    fn report_proxy(&mut self, failure: &io::Error) {
        let is_proxys = failure.get_ref().is_some_and(|cause| cause.is::<ProxyError>());
        let cause = failure.to_string();
        if is_proxys && self.proxy_trouble.as_ref() != Some(&cause) {
            (self.report)(format!("cannot reach an outside server: {cause}"));
            self.proxy_trouble = Some(cause);
        }
    }

    /// The guest sees only a reset and tries again and again, so each new cause is told once.
    fn report_broker(&mut self, failure: Option<&io::Error>) {
        let cause = failure.map(ToString::to_string);
        if let Some(cause) = cause.as_ref().filter(|_| cause != self.broker_trouble) {
            (self.report)(format!("cannot reach the broker at {}: {cause}", self.routes.broker));
        }
        self.broker_trouble = cause;
    }
}
