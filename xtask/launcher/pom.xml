<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of an Apache Kafka broker and its tools, for Maven to copy into one folder. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>milena</groupId>
  <artifactId>kafka-distribution</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_${scala.version}</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <!-- Starts far faster than Log4j, and needs no configuration file. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
  <profiles>
    <profile>
      <id>tools</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-tools</artifactId>
          <version>${kafka.version}</version>
        </dependency>
        <!-- The Java peer logs in with Strimzi's handler beside milena. -->
        <dependency>
          <groupId>io.strimzi</groupId>
          <artifactId>kafka-oauth-client</artifactId>
          <version>0.17.1</version>
        </dependency>
      </dependencies>
    </profile>
    <!-- The ZooKeeper client of Kafka before 2.4 cannot resolve an address under Java 14 or later. -->
    <profile>
      <id>newer-zookeeper</id>
      <dependencyManagement>
        <dependencies>
          <dependency>
            <groupId>org.apache.zookeeper</groupId>
            <artifactId>zookeeper</artifactId>
            <version>3.5.9</version>
          </dependency>
        </dependencies>
      </dependencyManagement>
    </profile>
  </profiles>
</project>
