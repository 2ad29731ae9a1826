/* Sends its arguments to the specialists as a referral. */
#include "clinic.h"

int main(void) { publish("referrals"); }
