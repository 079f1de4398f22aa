#include "train/channel_scales.h"

#include <gmock/gmock.h>

namespace forevec::training {
namespace {

TEST(ChannelScales, ScalesOnlyChannelsAboveMedianDeviationRegardlessOfMean) {
  const Matrix vectors{2, 5, {100, 0, 0, 7, -5, 101, 2, 8, 7, -1}};
  EXPECT_THAT(compute_channel_scales(vectors),
              testing::Pointwise(testing::FloatEq(), {1.0F, 1.0F, 0.25F, 1.0F, 0.5F}));
}

}  // namespace
}  // namespace forevec::training
