#include "serve/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace forevec::serve {

using prometheus::Counter;
using prometheus::Family;
using prometheus::MetricType;

struct Metrics::Families {
  Family<Counter>& register_counter(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  Family<Counter>& requests = register_counter("forevec_requests_total", "Requests answered.");
  Family<Counter>& texts = register_counter("forevec_texts_total", "Texts embedded.");
  Family<Counter>& tokens =
      register_counter("forevec_tokens_total", "Tokens embedded, including templates.");
  Family<Counter>& truncated_texts =
      register_counter("forevec_truncated_texts_total", "Texts that were truncated to the window.");
  Family<prometheus::Histogram>& request_seconds =
      prometheus::BuildHistogram()
          .Name("forevec_request_seconds")
          .Help("Time from the headers to the response.")
          .Register(registry);
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

void Metrics::record_request(const std::string& route, int status, double seconds) {
  static const std::vector<double> buckets = {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                              1,     2.5,  5,     10,   30,  60,   300};
  families_->requests.Add({{"route", route}, {"status", std::to_string(status)}}).Increment();
  families_->request_seconds.Add({{"route", route}}, buckets).Observe(seconds);
}

void Metrics::record_texts(const std::string& model, std::size_t text_count,
                           std::size_t token_count, std::size_t truncated_count) {
  families_->truncated_texts.Add({{"model", model}})
      .Increment(static_cast<double>(truncated_count));
  families_->texts.Add({{"model", model}}).Increment(static_cast<double>(text_count));
  families_->tokens.Add({{"model", model}}).Increment(static_cast<double>(token_count));
}

std::string Metrics::format_report(const Queue::Statistics& queue_statistics) const {
  std::vector<prometheus::MetricFamily> metric_families = families_->registry.Collect();
  const auto add_metric = [&](const char* name, const char* help, MetricType type,
                              std::size_t count) {
    prometheus::ClientMetric metric;
    metric.counter.value = metric.gauge.value = static_cast<double>(count);
    metric_families.push_back({name, help, type, {metric}});
  };
  add_metric("forevec_queue_tokens", "Tokens of queued and running requests.", MetricType::Gauge,
             queue_statistics.pending_token_count);
  add_metric("forevec_batches_total", "Batches computed.", MetricType::Counter,
             queue_statistics.batch_count);
  add_metric("forevec_batch_tokens_total",
             "Tokens computed: a shared prefix counts once per batch.", MetricType::Counter,
             queue_statistics.row_count);
  return prometheus::TextSerializer().Serialize(metric_families);
}

}  // namespace forevec::serve
