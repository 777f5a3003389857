#pragma once

// Requests to save and stop. A signal may reach one rank only, so act on the flag only after
// reducing it over all ranks.
namespace lockstep::stop {

// USR1 is a request from the program's first instruction on. After this call TERM and INT are too;
// before it, when nothing would act on a request, they end the job. So does a second INT.
void listen();

bool requested();

}  // namespace lockstep::stop
