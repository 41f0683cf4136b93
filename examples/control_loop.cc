// A control loop that holds when results stop, from tracking.proto alone.
// Build it with build_control_loop.sh, and run `control_loop HOST:PORT SESSION_ID`.

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <chrono>
#include <iostream>
#include <thread>

#include "sonolock/v1/tracking.grpc.pb.h"

namespace api = sonolock::v1;
using namespace std::chrono_literals;

double NowS() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Stands for the interlock, which must itself fall to "hold" if this program stops.
void SetBeam(bool on) { std::cout << (on ? "BEAM ON" : "HOLD") << std::endl; }

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: control_loop HOST:PORT SESSION_ID\n";
    return 2;
  }
  SetBeam(false);
  auto stub = api::TrackingService::NewStub(
      grpc::CreateChannel(argv[1], grpc::InsecureChannelCredentials()));
  grpc::ClientContext context;
  context.AddMetadata("sonolock-session-id", argv[2]);
  auto stream = stub->WatchSession(&context);

  // The network never switches the beam. It only moves the time until which the beam may be on.
  std::atomic<double> allowed_until_s{0};
  std::atomic<bool> open{true};

  std::thread tokens([&] {
    api::WatchSessionRequest request;
    do {
      request.set_token_s(NowS());
      if (!stream->Write(request)) break;
      std::this_thread::sleep_for(250ms);
    } while (open);
  });
  std::thread results([&] {
    api::WatchSessionResponse response;
    while (stream->Read(&response)) {
      const double made_at_s = response.echo().token_s() + response.echo().elapsed_s();
      allowed_until_s = response.result().beam_on() ? made_at_s + response.result().valid_for_s() : 0;
    }
    open = false;
  });

  bool beam_on = false;
  while (open) {
    const bool allowed = NowS() < allowed_until_s;
    if (allowed != beam_on) SetBeam(beam_on = allowed);
    std::this_thread::sleep_for(1ms);
  }
  SetBeam(false);

  tokens.join();
  results.join();
  const grpc::Status status = stream->Finish();
  if (!status.ok()) std::cerr << status.error_message() << "\n";
  return status.ok() ? 0 : 1;
}
